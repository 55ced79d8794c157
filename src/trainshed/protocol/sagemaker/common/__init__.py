"""What the requests and responses of all kinds share: fields, paths, options, tags, paging and spellings."""
