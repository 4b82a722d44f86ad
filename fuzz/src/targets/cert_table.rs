//! The table of certificates that a host returns with an extended report.
//!
//! The entries must be the bytes that their headers name, and survive being written and read again.

use snp_verify::files;

use super::Target;
use crate::assert_printable;
use crate::evidence::{genuine, test_evidence};

pub const TARGET: Target = Target {
    seeds,
    check,
    // Each of a table's 32 entries may name the same bytes. Text can have protobuf's schema
    // built, once.
    heap: (256 << 10, 96),
};

type Entry<'a> = ([u8; 16], &'a [u8]);

fn encode(entries: &[Entry<'_>]) -> Vec<u8> {
    let (mut headers, mut contents) = (Vec::new(), Vec::<u8>::new());
    for (guid, bytes) in entries {
        headers.extend(guid);
        headers.extend((((entries.len() + 1) * 24 + contents.len()) as u32).to_le_bytes());
        headers.extend((bytes.len() as u32).to_le_bytes());
        contents.extend(*bytes);
    }
    [headers, vec![0; 24], contents].concat()
}

fn entries(bytes: &[u8]) -> Option<Vec<Entry<'_>>> {
    let table = files::table(bytes).map_err(assert_printable).ok()?;
    Some(
        table
            .iter()
            .map(|entry| (entry.guid, entry.contents))
            .collect(),
    )
}

fn check(bytes: &[u8]) {
    if let Some(found) = entries(bytes) {
        assert!(found.len() <= 32);
        assert_eq!(entries(&encode(&found)).as_ref(), Some(&found));
        for ((guid, contents), header) in found.iter().zip(bytes.chunks(24)) {
            let word =
                |at: usize| u32::from_le_bytes(*header[at..].first_chunk().unwrap()) as usize;
            assert_eq!(
                (&guid[..], *contents),
                (&header[..16], &bytes[word(16)..][..word(20)])
            );
        }
    }
    if let Err(error) = files::certificates(bytes) {
        assert_printable(error);
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let guid = |digits| hex::decode(digits).unwrap().try_into().unwrap();
    let (_, [leaf, intermediate, root]) = test_evidence();
    let entries = [
        ([1; 16], &b"other"[..]),
        (guid("63da758de6644564adc5f4b93be8accd"), leaf),
        (guid("4ab7b379bbac4fe4a02f05aef327c782"), intermediate),
        (guid("c0b406a4a803495297433fb6014cd0ae"), root),
    ];
    let mut seeds = Vec::from_iter([1, 2, 4].map(|len| encode(&entries[..len])));
    assert_eq!(files::certificates(&seeds[2]).unwrap().len(), 3);
    seeds.push(encode(&[entries[0]; 32]));
    seeds.extend(genuine("certtable.bin").into_iter().flatten());
    seeds
}
