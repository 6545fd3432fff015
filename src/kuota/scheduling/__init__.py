"""Who runs next. Events and the time go in; decisions and their reasons come out."""
