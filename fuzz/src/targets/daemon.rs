//! The stream between a host daemon and a client, in both directions, and the images in it.
//!
//! Framing must not depend on the cuts, a message must have one encoding, and an image must fit its
//! guest.

use snp_mailbox::wire::{
    Deframer, Fingerprint, Hello, Holder, Id, Kept, LastingClient, LastingName, Limit, MAX_FRAME,
    Operation, Outcome, Refusal, Reply, Request, Token, Welcome, WireError, frame,
};
use snp_mailbox::{HostError, HostInfo, Image, LaunchSpec, MAX_PARAMETERS, Platform, layout};

use super::Target;
use crate::{Input, assert_printable};

pub const TARGET: Target = Target {
    seeds,
    check,
    heap: (16 << 10, 24),
};

/// The first byte is the size of the stream's pieces. The rest is also tried as one message.
fn check(bytes: &[u8]) {
    let mut input = Input(bytes);
    let (piece, stream) = (usize::from(input.byte()) + 1, input.0);
    let whole = deframe(stream, usize::MAX);
    assert_eq!(deframe(stream, piece), whole);
    let framed = Vec::from_iter(whole.0.iter().flat_map(|message| frame(message)));
    assert!(stream.starts_with(&framed));
    whole.0.iter().for_each(|message| check_message(message));
    check_message(stream);
}

fn deframe(mut stream: &[u8], piece: usize) -> (Vec<Vec<u8>>, Option<WireError>) {
    let (mut deframer, mut messages) = (Deframer::default(), Vec::new());
    loop {
        match deframer.pop(MAX_FRAME) {
            Ok(Some(message)) => messages.push(message),
            Ok(None) if !stream.is_empty() => {
                let read = deframer.fill(|room| {
                    let len = piece.min(room.len());
                    std::io::Read::read(&mut stream, &mut room[..len])
                });
                assert_ne!(read.unwrap(), 0);
            }
            end => return (messages, end.err()),
        }
    }
}

fn check_message(bytes: &[u8]) {
    if let Ok(hello) = Hello::decode(bytes) {
        assert_eq!(hello.encode(), bytes);
    }
    if let Ok(welcome) = Welcome::decode(bytes) {
        assert_eq!(welcome.encode(), bytes);
    }
    if let Ok(request) = Request::decode(bytes) {
        assert_eq!(request.encode().unwrap(), bytes);
        if let Operation::Launch(spec) | Operation::OpenPool(spec) = request.operation {
            check_image(&spec.image);
        }
    }
    if let Ok(reply) = Reply::decode(bytes) {
        assert_eq!(reply.encode(), bytes);
        match reply.outcome {
            Outcome::Failed(error) => assert_printable(error),
            Outcome::Refused(refusal) => assert_printable(refusal),
            Outcome::Lasting(clients) => clients.iter().for_each(|it| assert_printable(&it.owner)),
            _ => {}
        }
    }
}

/// A host copies each page but the last, which holds the registers, into the guest's memory.
fn check_image(bytes: &[u8]) {
    let Ok(image) = Image::parse(bytes) else {
        return;
    };
    assert!(image.memory_len() <= layout::MAX_MEMORY);
    assert!(image.shared().len() <= layout::MAX_SHARED);
    let pages = image.pages(&[0; MAX_PARAMETERS]);
    let mut ends = Vec::from_iter(pages.map(|page| page.address + page.contents.len()));
    ends.pop();
    assert!(ends.is_sorted_by(|a, b| a < b));
    assert!(ends.last() <= Some(&image.memory_len()));
}

/// The Auth VM's header, over 16 bytes of code.
fn small_image() -> Vec<u8> {
    let mut image = auth_vm_kernel::IMAGE[..64].to_vec();
    let words = [64_u32, 64, 4096, 0, 4096, 8].map(u32::to_le_bytes);
    image[12..36].copy_from_slice(words.as_flattened());
    Image::parse(&image).unwrap();
    image
}

fn seeds() -> Vec<Vec<u8>> {
    let (id, text) = (Id(1), || b"text".to_vec());
    let spec = LaunchSpec::new(small_image())
        .with_host_data([1; 32])
        .with_parameters(text());
    let operations = [
        Operation::Info,
        Operation::Launch(spec.clone()),
        Operation::OpenPool(spec),
        Operation::Take(id),
        Operation::Call(id, vec![1; 2048]),
        Operation::Retire(id),
        Operation::Release(id),
        Operation::Goodbye,
        Operation::TakeOver,
        Operation::Ping,
        Operation::KeysLast,
        Operation::BootId,
        Operation::CanDisablePageSwap,
        Operation::Look(Token([1; 32]), text()),
        Operation::List(Some(LastingName([1; 16]))),
        Operation::Free(vec![LastingName([1; 16]); 2]),
    ];
    let mut lasting = LastingClient::new(LastingName([1; 16]), "uid:0".into());
    (lasting.idle, lasting.reply) = (Some(Default::default()), Some(text()));
    let over = Refusal::Over {
        limit: Limit::Guests,
        max: 9,
    };
    let outcomes = [
        Outcome::Done,
        Outcome::Info(HostInfo::new(Platform::Kvm, vec![text()]).with_decommission_proof(true)),
        Outcome::KeysLast(true),
        Outcome::BootId(Some([1; 16])),
        Outcome::CanDisablePageSwap(true),
        Outcome::Message(text()),
        Outcome::Messages(vec![text(), text()]),
        Outcome::Failed(HostError::Faulted("caf\u{e9}".repeat(128))),
        Outcome::Refused(over),
        Outcome::Lasting(vec![lasting]),
        Outcome::TakenOver {
            last_id: id,
            guests: vec![Kept {
                id,
                greeting: text(),
                reply: Some(text()),
            }],
        },
    ];
    let hello = Hello {
        token: Token([1; 32]),
        lasting: Some(Holder([2; 16])),
    };
    let request = Fingerprint::of(b"");

    let mut messages = vec![hello.encode(), Welcome::Refused(over).encode()];
    messages.extend(operations.map(|operation| Request { id, operation }.encode().unwrap()));
    messages.extend(outcomes.map(|outcome| Reply { request, outcome }.encode()));
    messages.push(messages.iter().flat_map(|it| frame(it)).collect());
    messages.iter().map(|it| [&[7], &it[..]].concat()).collect()
}
