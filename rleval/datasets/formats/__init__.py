"""The log formats. Each is a module that `rleval.catalog.FORMATS` lists, and has:

- `recognises(path: Path) -> bool`: whether a file or folder is a log in this format.
- `read(paths: Sequence[Path], reading: Reading) -> Dataset`: it gets all its paths at once, since an episode
  may run from one file into the next. Parse inside `failures.errors_at`, so that errors name the file.
- Optionally `OPTIONS`: which of `columns`, `categories`, `policy_id` and `normalize_actions` it takes.

The caller sets `origin.format`, runs the checks, and joins the result to logs in other formats.
"""
