//! A user's component may match on every variant of a released enum, so none may gain one. If this
//! stops compiling, add a type or a gate instead. It is here because `posix` uses all these crates.

/// The variants are all that there are, and are numbered from 0 in this order.
macro_rules! numbered {
    ($($name:ident)::+ => $($variant:ident),*) => {{
        use $($name)::+ as Enum;
        let _ = |value: Enum| match value { $(Enum::$variant)|* => () };
        for (number, variant) in [$(Enum::$variant),*].into_iter().enumerate() {
            assert_eq!(variant as usize, number, "{variant:?}");
        }
    }};
}

#[test]
fn released_enums_keep_their_variants() {
    numbered! { vfs::Kind => File, Directory, Symlink }
    numbered! { vfs::LockKind => Unlocked, Shared, Exclusive }
    numbered! { net::Protocol => Tcp, Udp }
    numbered! { net::Shutdown => Read, Write, Both }
    numbered! {
        net::SocketOption =>
        ReuseAddress, Broadcast, KeepAlive, LingerSeconds, ReceiveBufferBytes, SendBufferBytes,
        TimeToLive, NoDelay, KeepAliveIdleSeconds, KeepAliveIntervalSeconds, KeepAliveCount,
        Listening
    }
    numbered! {
        monitor::Setting =>
        Argument, Environment, Address, Gateway, Dns, Trace, Terminal, Memory, LaunchTime,
        InjectFault, Fuzz, Mount, Links
    }
}

fn _every_file_error(error: vfs::Error) {
    use vfs::Error::*;
    match error {
        NotFound | Exists | NotDirectory | IsDirectory | NotEmpty | NameTooLong | Loop
        | NoSpace | OverQuota | Running | Stale | FileTooLarge | TooManyLinks | TooManyOpen
        | BadHandle | Invalid | NotPermitted | Denied | WouldBlock | NoLocks | Busy
        | CrossDevice | ReadOnly | OutOfMemory | Range | Unsupported | Io | Fault(..) => {}
    }
}

fn _every_network_error(error: net::NetError) {
    use net::NetError::*;
    match error {
        WouldBlock | BadSocket | Invalid | Unsupported | Denied | AddressInUse
        | AddressNotAvailable | NetworkUnreachable | HostUnreachable | AlreadyConnecting
        | AlreadyConnected | NotConnected | DestinationRequired | ConnectionRefused
        | ConnectionReset | TimedOut | BrokenPipe | MessageTooLong | TooManySockets
        | OutOfMemory | Fault(..) => {}
    }
}
