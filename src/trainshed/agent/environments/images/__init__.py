"""Builds a Python environment that has the packages of one of AWS's images, with no container.

images.toml records what the images hold. catalog.py turns that into a recipe, resolver.py finds a Python and
exact versions for the recipe, and builder.py installs them. differences.py tells the user what is not as in
the image.
"""
