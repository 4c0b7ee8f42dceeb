"""Make this folder a package, so that Python finds it before the package named `tests` that Ciw installs."""
