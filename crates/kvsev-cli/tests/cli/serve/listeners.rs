//! The prefixes of `-l`.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::support::*;

/// Whether a text request is answered in text, and a binary one in binary.
fn speaks(address: &str) -> [bool; 2] {
    let first_byte = |request: &[u8]| {
        let (mut stream, mut reply) = (TcpStream::connect(address).unwrap(), [0]);
        stream.write_all(request).unwrap();
        stream.read_exact(&mut reply).ok().map(|()| reply[0])
    };
    // Each is long enough, and ends so, that either parser has a whole request.
    let text = format!("mn{:22}\r\n", "");
    let noop = [&[0x80, 0x0a][..], &[0; 22], b"\r\n"].concat();
    [
        first_byte(text.as_bytes()) == Some(b'M'),
        first_byte(&noop) == Some(0x81),
    ]
}

#[test]
fn each_listener_keeps_to_its_protocol() {
    let certificates = Certificates::new();
    let server = serve(&format!(
        "{} -B binary -l notls:proto[ascii]:tag[a]:127.0.0.1:0,notls:tag_b_:127.0.0.1 \
         -l notls:proto[negotiating]:127.0.0.1;notls:proto[binary]:127.0.0.1:0",
        certificates.flags(0)
    ));
    let addresses = eventually(|| {
        let log = server.log();
        let words = log.split_whitespace().map(|it| it.trim_end_matches(','));
        let addresses = words.filter_map(|word| Some(word.strip_prefix("tcp:")?.to_owned()));
        Some(Vec::from_iter(addresses)).filter(|all| all.len() == 4 && log.ends_with('\n'))
    });
    let spoken: Vec<_> = addresses.iter().map(|address| speaks(address)).collect();
    assert_eq!(
        spoken,
        [[true, false], [false, true], [true, true], [false, true]]
    );
}

#[test]
fn a_prefix_that_cannot_be_honoured_is_refused() {
    for (prefix, why) in [
        ("proto[proxy]", "expected ascii"),
        ("tag[ninebytes]", "1 to 8 bytes"),
        ("mtls", "ssl_verify_mode"),
    ] {
        let said = refusal(&format!("-l {prefix}:127.0.0.1:0"));
        assert!(said.contains(why), "{said}");
    }
}
