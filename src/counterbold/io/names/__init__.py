"""What the names of files and arrays say: format, person, session, run and variant.

Most rules here read a scan's *address*. That is its folders, its file's name without the ending,
and its name inside the file if it has one, joined by slashes: "NYU/sub-01_rest/run2".
"""
