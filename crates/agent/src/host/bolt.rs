//! Blanks the free pages in a copy of etcd's database.
//!
//! A snapshot is the whole bbolt file, and bbolt leaves deleted values in the pages that it frees. etcd stores no list
//! of those, so they are the ones that cannot be reached from the root.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, bail, ensure};

const MAGIC: u32 = 0xED0C_DAED;
const VERSION: u32 = 2;
/// A page starts with its number (8 bytes), kind (2), count of elements (2) and count of further pages (4).
const HEADER: usize = 16;
const ELEMENT: usize = 16;
const BRANCH: u16 = 0x01;
const LEAF: u16 = 0x02;
const FREELIST: u16 = 0x10;
/// On an element of a leaf: its value starts with the root page of a bucket, or with 0 if the bucket is inline.
const BUCKET: u32 = 0x01;
const NO_FREELIST: u64 = u64::MAX;

fn bytes<const N: usize>(page: &[u8], at: usize) -> Result<[u8; N]> {
    page.get(at..).and_then(<[u8]>::first_chunk).copied().context("a page ends early")
}

fn u32_at(page: &[u8], at: usize) -> Result<u32> {
    bytes(page, at).map(u32::from_ne_bytes)
}

fn u64_at(page: &[u8], at: usize) -> Result<u64> {
    bytes(page, at).map(u64::from_ne_bytes)
}

/// The database is the first `length` bytes of the file. Writes nothing unless it has understood all of it.
pub(super) fn blank_free_pages(file: &File, length: u64) -> Result<()> {
    let read = |at: u64, size: usize| {
        let mut buffer = vec![0; size];
        file.read_exact_at(&mut buffer, at).map(|()| buffer)
    };
    // In a snapshot, the first two pages describe the same tree.
    let meta = read(HEADER as u64, 64)?;
    let size = u32_at(&meta, 8)? as usize;
    ensure!(u32_at(&meta, 0)? == MAGIC && u32_at(&meta, 4)? == VERSION && size > HEADER, "it is no bbolt database");
    let mut is_used = vec![false; usize::try_from(length)? / size];
    is_used.get_mut(..2).context("it has no pages")?.fill(true);

    let mut pending = vec![u64_at(&meta, 16)?];
    pending.extend(Some(u64_at(&meta, 32)?).filter(|freelist| *freelist != NO_FREELIST));
    while let Some(number) = pending.pop() {
        let (first, at) = (usize::try_from(number)?, number.saturating_mul(size as u64));
        let header = read(at, HEADER)?;
        let span = is_used.get_mut(first..=first + u32_at(&header, 12)? as usize).filter(|span| !span.contains(&true));
        let span = match span {
            Some(span) if header.starts_with(&number.to_ne_bytes()) => span,
            _ => bail!("page {number} is out of place"),
        };
        span.fill(true);
        pending.extend(children(&read(at, span.len() * size)?)?);
    }
    let blank = vec![0; size];
    for (number, _) in is_used.iter().enumerate().filter(|(_, is_used)| !**is_used) {
        file.write_all_at(&blank, (number * size) as u64)?;
    }
    Ok(())
}

fn children(page: &[u8]) -> Result<Vec<u64>> {
    let (kind, count) = (u16::from_ne_bytes(bytes(page, 8)?), u16::from_ne_bytes(bytes(page, 10)?));
    let elements = (0..usize::from(count)).map(|index| HEADER + index * ELEMENT);
    match kind {
        FREELIST => Ok(Vec::new()),
        // An element has the place and size of its key (4 bytes each), then a page's number.
        BRANCH => elements.map(|element| u64_at(page, element + 8)).collect(),
        // An element has flags, the distance to its key, and the sizes of key and value (4 bytes each).
        LEAF => {
            let mut roots = Vec::new();
            for element in elements {
                if u32_at(page, element)? & BUCKET != 0 {
                    let value = element + u32_at(page, element + 4)? as usize + u32_at(page, element + 8)? as usize;
                    roots.extend(Some(u64_at(page, value)?).filter(|root| *root != 0));
                }
            }
            Ok(roots)
        }
        other => bail!("a page is of the unknown kind {other}"),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    const SIZE: usize = 128;

    fn page(number: u64, kind: u16, further: u32, body: &[&[u8]]) -> Vec<u8> {
        let header = [&number.to_ne_bytes()[..], &kind.to_ne_bytes(), &1u16.to_ne_bytes(), &further.to_ne_bytes()];
        let mut page = [header.concat(), body.concat()].concat();
        page.resize(SIZE * (1 + further as usize), b'.');
        page
    }

    fn leaf(number: u64, further: u32, flags: u32, value: &[u8]) -> Vec<u8> {
        let element = [flags, 16, 1, value.len().try_into().unwrap()].map(u32::to_ne_bytes).concat();
        page(number, LEAF, further, &[&element, b"k", value])
    }

    /// The root holds a bucket, whose branch leads to `child`.
    fn database(child: u64) -> Vec<u8> {
        let head = [MAGIC, VERSION, SIZE.try_into().unwrap(), 0].map(u32::to_ne_bytes).concat();
        let meta = |number| page(number, 0x04, 0, &[&head, &[2, 0, NO_FREELIST].map(u64::to_ne_bytes).concat()]);
        let (root, branch) =
            (leaf(2, 0, BUCKET, &4u64.to_ne_bytes()), page(4, BRANCH, 0, &[&[0; 8], &child.to_ne_bytes()]));
        [meta(0), meta(1), root, leaf(3, 0, 0, b"deleted"), branch, leaf(5, 1, 0, b"live"), leaf(7, 0, 0, b"deleted")]
            .concat()
    }

    fn blanked(database: &[u8]) -> (Result<()>, Vec<u8>) {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(database).unwrap();
        (blank_free_pages(file.as_file(), database.len() as u64), std::fs::read(file.path()).unwrap())
    }

    #[test]
    fn only_the_pages_that_nothing_leads_to_are_blanked() {
        let mut expected = database(5);
        let (result, found) = blanked(&expected);
        result.unwrap();
        for free in [3, 7] {
            expected[free * SIZE..][..SIZE].fill(0);
        }
        assert_eq!(found, expected);
    }

    #[test]
    fn a_file_that_is_not_understood_stays_as_it_is() {
        // A loop, the middle of a page, beyond the end, and no database.
        for damaged in [database(4), database(6), database(99), database(u64::MAX), vec![7; 4 * SIZE]] {
            let (result, found) = blanked(&damaged);
            assert!(result.is_err() && found == damaged);
        }
    }
}
