"""The config files, installed as `irisrcnn.configs`."""
