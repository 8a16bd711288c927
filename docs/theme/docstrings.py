"""Griffe shows doctests as code only under the heading `Examples:`, and our docstrings say `Example:`."""

import re

import griffe


class PluralExamples(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = re.sub(r"^Example:$", "Examples:", obj.docstring.value, flags=re.MULTILINE)
