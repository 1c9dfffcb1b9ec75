# The names of musl's that `search.s` stands in for.

.weak strchr, strchrnul, __strchrnul, memchr, strcasecmp, strncasecmp
.set strchr, caisson_strchr
.set strchrnul, caisson_strchrnul
.set __strchrnul, caisson_strchrnul
.set memchr, caisson_memchr
.set strcasecmp, caisson_strcasecmp
.set strncasecmp, caisson_strncasecmp
