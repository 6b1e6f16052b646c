// Units and number formats of the columns of irises.csv.

const UNITS_BY_PATTERN = [
  [/_(major|minor)$/, "semi-axis, px"],
  [/^[xy][01]$|_[xy]$/, "px"],
  [/^area$/, "px²"],
  [/_angle$/, "degrees"],
  [/^(score|usable_area|pupil_ratio)$|_confidence$/, "0–1"],
  [/^sharpness$/, "%"],
  [/^grey_scale_use$/, "bits"],
  [/^(pupil_circularity|concentricity|margin)$|_contrast$/, "0–100"],
];

export const getColumnUnit = (column) => UNITS_BY_PATTERN.find(([pattern]) => pattern.test(column))?.[1] ?? "";

/** Format a cell without its unit. A missing value gives "". */
export function formatValue(column, value) {
  if (typeof value !== "number") return value ?? "";
  if (/^(iris|area|[xy][01])$/.test(column)) return String(value);
  return value.toFixed(getColumnUnit(column) === "0–1" ? 2 : 1);
}
