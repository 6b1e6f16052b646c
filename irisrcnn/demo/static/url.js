// The open tab and the selected file are stored in the URL fragment, so a reload restores them.

const parseFragment = () => new URLSearchParams(location.hash.slice(1));

export const readUrlParameter = (name) => parseFragment().get(name);

export function writeUrlParameter(name, value) {
  const parameters = parseFragment();
  parameters.set(name, value);
  history.replaceState(null, "", `#${parameters}`);
}
