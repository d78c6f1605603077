"""The equations, as functions and small modules that know nothing else of the package."""
