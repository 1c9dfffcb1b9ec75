//! The users and groups that programs look up by name, with Debian's numbers.

pub const USERS: &str = if cfg!(feature = "loader") {
    "root:x:0:0:root:/root:/bin/bash\n\
     daemon:x:1:1:daemon:/usr/sbin:/usr/sbin/nologin\n\
     www-data:x:33:33:www-data:/var/www:/usr/sbin/nologin\n\
     nobody:x:65534:65534:nobody:/nonexistent:/usr/sbin/nologin\n"
} else {
    "root:x:0:0::/:\nwww-data:x:33:33::/:\nnobody:x:65534:65534::/:\n"
};

pub const GROUPS: &str =
    "root:x:0:\ndaemon:x:1:\ntty:x:5:\nwww-data:x:33:\nnogroup:x:65534:\nnobody:x:65534:\n";
