//! Reads a request, and picks the operation that it asks for.

use rustix::io::Errno;
use zerocopy::IntoBytes;

use super::state::{Reply, Server, reply};
use crate::files::fuse::{self, Answer, Arguments, Request, Settings, feature, op};

const MAX_PAGES: u16 = 256;

impl Server {
    /// Empty for a request that takes no answer.
    pub fn answer(&mut self, request: &[u8]) -> Vec<u8> {
        let mut arguments = Arguments(request);
        let Ok(request) = arguments.take::<Request>() else { return Vec::new() };
        if request.op == op::FORGET {
            self.nodes.forget(request.node, arguments.take().unwrap_or(0));
            return Vec::new();
        }
        let (body, errno) = match self.perform(&request, arguments) {
            Ok(body) => (body, 0),
            Err(cause) => (Vec::new(), cause.raw_os_error()),
        };
        let length = (size_of::<Answer>() + body.len()) as u32;
        [Answer { length, negated_errno: -errno, id: request.id }.as_bytes(), &body].concat()
    }

    fn perform(&mut self, request: &Request, mut arguments: Arguments) -> Reply {
        let (node, given) = (request.node, &mut arguments);
        match request.op {
            op::INIT => settle_features(given.take()?),
            op::LOOKUP => self.look_up(node, given.text()?),
            op::CREATE | op::TMPFILE => self.create(request, given.take()?, given.text()?),
            op::MKDIR => self.make_folder(request, given.take()?, given.text()?),
            op::MKNOD => self.make_special(request, given.take()?, given.text()?),
            op::SYMLINK => self.make_symlink(request, given.text()?, given.text()?),
            op::LINK => self.link(given.take()?, node, given.text()?),
            op::UNLINK | op::RMDIR => self.remove(request, given.text()?),
            op::RENAME | op::RENAME2 => {
                let to = given.take()?;
                let flags: u64 = if request.op == op::RENAME2 { given.take()? } else { 0 };
                self.rename((node, given.text()?), (to, given.text()?), flags as u32)
            }
            op::READLINK => self.read_symlink(node),

            op::GETATTR => self.attributes(node),
            op::SETATTR => self.change(node, &given.take()?),
            op::STATFS => self.usage(node),
            op::SETXATTR => self.set_extended(node, given.take()?, given.text()?, given.0),
            op::GETXATTR => self.extended(node, given.take()?, Some(given.text()?)),
            op::LISTXATTR => self.extended(node, given.take()?, None),
            op::REMOVEXATTR => self.remove_extended(node, given.text()?),

            op::OPEN | op::OPENDIR => self.open(node, given.take()?),
            op::READ => self.read(&given.take()?),
            op::READDIR => self.list(&given.take()?),
            op::WRITE => self.write(&given.take()?, given.0),
            op::FALLOCATE => self.allocate(given.take()?, given.take()?),
            op::LSEEK => self.seek(given.take()?, given.take()?),
            op::FSYNC | op::FSYNCDIR => self.sync(given.take()?),
            op::RELEASE | op::RELEASEDIR => self.close(given.take()?),
            // Were it refused, the guest's next `sync` would not wait for its own writes.
            op::SYNCFS => Ok(Vec::new()),
            op::IOCTL => Err(Errno::NOTTY),
            // The guest does without, or does it by itself.
            _ => Err(Errno::NOSYS),
        }
    }
}

/// There is no write-back cache: it would copy each page once more, and hide the host's errors.
fn settle_features([_major, _minor, max_readahead, offered]: [u32; 4]) -> Reply {
    let wanted = feature::ASYNC_READ
        | feature::BIG_WRITES
        | feature::ASYNC_DIRECT_IO
        | feature::MAX_PAGES
        | feature::CACHE_SYMLINKS
        | feature::CLEAR_SET_ID;
    reply(Settings {
        major: fuse::VERSION.0,
        minor: fuse::VERSION.1,
        max_readahead,
        flags: offered & wanted,
        max_write: u32::from(MAX_PAGES) * hmtt_protocol::PAGE_SIZE as u32,
        max_pages: MAX_PAGES,
        ..Settings::default()
    })
}
