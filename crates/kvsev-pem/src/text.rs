//! Text as editors save it.

use std::char::REPLACEMENT_CHARACTER;

use zeroize::Zeroizing;

/// A file's text, from UTF-8, or from UTF-16 with a byte-order mark. `None` for binary data.
///
/// It may hold a secret: no other copy is left on the heap.
pub fn text(bytes: &[u8]) -> Option<Zeroizing<String>> {
    // Growing would leave a copy behind. No byte gives more than three.
    let mut text = Zeroizing::new(String::with_capacity(bytes.len().checked_mul(3)?));
    match bytes {
        [0xff, 0xfe, rest @ ..] => text.extend(utf16(rest, u16::from_le_bytes)),
        [0xfe, 0xff, rest @ ..] => text.extend(utf16(rest, u16::from_be_bytes)),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => text.extend(utf8(rest)),
    }
    // A buffer's padding, and the Ctrl-Z with which Windows' `copy` ends a file.
    let len = text.trim_end_matches(['\0', '\x1a']).len();
    text.truncate(len);
    // Reports, DER and tables all hold control bytes, so none passes for text.
    let is_binary = text.contains(|c: char| c.is_ascii_control() && !c.is_whitespace());
    (!is_binary).then_some(text)
}

fn utf8(bytes: &[u8]) -> impl Iterator<Item = char> {
    bytes.utf8_chunks().flat_map(|chunk| {
        let damage = chunk.invalid().first().map(|_| REPLACEMENT_CHARACTER);
        chunk.valid().chars().chain(damage)
    })
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> impl Iterator<Item = char> {
    let (pairs, odd) = bytes.as_chunks();
    char::decode_utf16(pairs.iter().copied().map(unit))
        .map(|decoded| decoded.unwrap_or(REPLACEMENT_CHARACTER))
        .chain(odd.iter().map(|_| REPLACEMENT_CHARACTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_are_dropped_and_damage_is_replaced_with_no_growth() {
        let cases: [(&[u8], &str); _] = [
            (b"\xef\xbb\xbfa\xc3\xa9", "a\u{e9}"),
            (b"\xe9\xe9", "\u{fffd}\u{fffd}"),
            (b"\xff\xfea\0\x3d\xd8\x11\xdd", "a\u{1f511}"),
            (b"\xfe\xff\xd8\x3d\0ab", "\u{fffd}a\u{fffd}"),
        ];
        for (bytes, expected) in cases {
            let found = text(bytes).unwrap();
            assert_eq!((&found[..], found.capacity()), (expected, 3 * bytes.len()));
        }
    }
}
