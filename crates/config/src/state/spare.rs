//! Room that is set aside for the record of ports, for the time when the disk is full.
//!
//! Writing over a file's own blocks needs no free ones. The first byte is zero unless the file holds
//! a whole record, and it is written last.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

const LEAST_SIZE: usize = 16 << 10;

/// The record, if there is one here.
pub fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        bytes => Ok(Some(bytes?).filter(|it| it.first().is_some_and(|first| *first != 0))),
    }
}

/// `record` is JSON. Fails, and changes nothing, if it is larger than the room.
pub fn write(path: &Path, mut record: Vec<u8>) -> io::Result<()> {
    let file = File::options().write(true).open(path)?;
    let size = file.metadata()?.len() as usize;
    if record.len() > size {
        return Err(ErrorKind::StorageFull.into());
    }
    record.resize(size, b' ');
    let (first, rest) = record.split_at_checked(1).unwrap_or_default();
    for (bytes, offset) in [(&[0][..], 0), (rest, 1), (first, 0)] {
        file.write_all_at(bytes, offset)?;
        file.sync_data()?;
    }
    Ok(())
}

/// Drops the record that it holds, and tries to make room for twice `needed` bytes.
pub fn reset(path: &Path, needed: usize) -> io::Result<()> {
    let mut options = File::options();
    options.read(true).write(true).create(true).truncate(false);
    let file = match options.mode(0o640).open(path) {
        Err(_) if !path.exists() => return Ok(()),
        file => file?,
    };
    let mut first = [0];
    if file.read_at(&mut first, 0)? == 1 && first != [0] {
        file.write_all_at(&[0], 0)?;
        file.sync_data()?;
    }
    let size = file.metadata()?.len();
    let wanted = (2 * needed).max(LEAST_SIZE).next_power_of_two();
    // As much as fits is better than nothing.
    let _ = file.write_all_at(&vec![0; wanted.saturating_sub(size as usize)], size);
    Ok(())
}
