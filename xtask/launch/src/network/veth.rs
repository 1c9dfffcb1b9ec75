//! A veth pair between two namespaces, which is how a container is usually reached.

use std::io;

use rustix::net::netdevice;

use super::namespace::{Namespace, Resource};
use super::{Subnet, netlink};

/// What Linux gives a new device.
const QUEUE_FRAMES: u32 = 1000;

impl Namespace {
    /// This end has `subnet.host`, and the one in `other` has `subnet.guest`. Both are called `name`.
    pub fn create_veth(&self, other: &Self, name: &str, subnet: Subnet) -> io::Result<()> {
        netlink::add_veth(&self.open(Resource::Netlink)?, name, other.keeper)?;
        for (namespace, address) in [(self, subnet.host), (other, subnet.guest)] {
            let socket = namespace.open(Resource::Netlink)?;
            let index = netdevice::name_to_index(&socket, name)?;
            netlink::add_address(&socket, index, address, subnet.prefix)?;
            netlink::bring_up(&socket, index, QUEUE_FRAMES)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::net::{SocketAddrV4, TcpListener, TcpStream};

    use rustix::net;

    use super::*;

    #[test]
    fn a_server_in_the_other_namespace_is_reached_only_once_there_is_a_pair() {
        let (Ok(near), Ok(far)) = (Namespace::create(), Namespace::create()) else {
            return eprintln!("skipped: namespaces are not allowed here");
        };
        let (subnet, socket) = (Subnet::DEFAULT, far.tcp_socket().unwrap());
        net::bind(&socket, &SocketAddrV4::new([0; 4].into(), 80)).unwrap();
        net::listen(&socket, 1).unwrap();
        let connect = || {
            let client = TcpStream::from(near.tcp_socket().unwrap());
            net::connect(&client, &SocketAddrV4::new(subnet.guest, 80)).map(|()| client)
        };
        assert!(connect().is_err());
        match near.create_veth(&far, "veth0", subnet) {
            Err(error) if error.kind() == io::ErrorKind::Unsupported => {
                return eprintln!("skipped: this kernel has no veth");
            }
            made => made.unwrap(),
        }
        let _client = connect().unwrap();
        assert_eq!(TcpListener::from(socket).accept().unwrap().1.ip(), subnet.host);
    }
}
