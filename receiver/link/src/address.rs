//! Addresses as users type them.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs};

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

/// As for [`resolve`], or a port alone, which is on loopback.
pub fn bind(address: &str) -> io::Result<TcpListener> {
    match address.strip_prefix(':').unwrap_or(address).parse::<u16>() {
        Ok(port) => TcpListener::bind((Ipv4Addr::LOCALHOST, port)),
        Err(_) => TcpListener::bind(&*resolve(address)?),
    }
}
