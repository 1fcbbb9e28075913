"""The Processing provider: parameters in, layers out. Standard library and qgis only."""
