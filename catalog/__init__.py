"""Every algorithm and parameter, declared once for the toolbox, the command, Python and the docs.

This package needs only the standard library, and runs on QGIS's Python 3.9 too.
"""
