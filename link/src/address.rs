use std::io;
use std::net::{SocketAddr, ToSocketAddrs};

/// The port of an address that names none.
pub const DEFAULT_PORT: u16 = 7117;

/// `HOST:PORT`, or a host alone.
pub fn resolve(address: &str) -> io::Result<Vec<SocketAddr>> {
    let found = match address.parse::<std::net::IpAddr>() {
        Err(_) if address.contains(':') => address.to_socket_addrs()?,
        _ => (address, DEFAULT_PORT).to_socket_addrs()?,
    };
    Ok(found.collect())
}
