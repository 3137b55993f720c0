//! Files with gzip, xz or zstd around them.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use liblzma::stream::{CONCATENATED, Stream};

/// Twice what `xz -9` needs, and what zstd allows itself.
const XZ_MEMORY: u64 = 128 << 20;
const EXTENSIONS: [&str; 4] = ["gz", "xz", "zst", "zstd"];

pub(super) fn plain_name(path: &Path) -> PathBuf {
    let own = path.extension().unwrap_or_default();
    let is_compressed = EXTENSIONS.iter().any(|extension| own.eq_ignore_ascii_case(extension));
    if is_compressed { path.with_extension("") } else { path.into() }
}

/// The name itself, and what each compressor makes of it.
pub(super) fn names(path: &Path) -> impl Iterator<Item = PathBuf> {
    [""].into_iter().chain(EXTENSIONS).map(|extension| path.with_added_extension(extension))
}

pub(super) struct Opened<'a> {
    pub contents: Box<dyn Read + Send + 'a>,
    pub is_compressed: bool,
}

/// `progress` is told how many of the file's own bytes each read took.
pub(super) fn open<'a>(path: &Path, progress: &'a (dyn Fn(u64) + Sync)) -> io::Result<Opened<'a>> {
    let mut file = BufReader::with_capacity(1 << 16, Counted(File::open(path)?, progress));
    let contents: Box<dyn Read + Send> = match file.fill_buf()? {
        [0x1f, 0x8b, 8, ..0x20, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
            let stream = Stream::new_stream_decoder(XZ_MEMORY, CONCATENATED)?;
            Box::new(liblzma::bufread::XzDecoder::new_stream(file, stream))
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..0x60, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(file)?)
        }
        _ => return Ok(Opened { contents: Box::new(file), is_compressed: false }),
    };
    Ok(Opened { contents, is_compressed: true })
}

/// Appends up to `count` bytes, and says whether the file ended before its compressor's end mark.
pub(super) fn read_some(
    contents: &mut dyn Read,
    count: usize,
    bytes: &mut Vec<u8>,
) -> io::Result<bool> {
    match contents.take(count as u64).read_to_end(bytes) {
        Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Ok(true),
        result => result.map(|_| false),
    }
}

struct Counted<'a>(File, &'a (dyn Fn(u64) + Sync));

impl Read for Counted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| self.1(count as u64))
    }
}
