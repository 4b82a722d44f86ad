//! The frames between the attested client and the server.
//!
//! A frame must have one encoding.

use kvsev_wire::attested::{Quote, Reply, Request, Stage};

use super::Target;

pub const TARGET: Target = Target {
    seeds,
    check,
    heap: (4 << 10, 2),
};

fn check(bytes: &[u8]) {
    let (request, reply) = (Request::decode(bytes), Reply::decode(bytes));
    assert!(request.is_none() || reply.is_none());
    assert!(request.is_none_or(|request| request.encode() == bytes));
    assert!(reply.is_none_or(|reply| reply.encode() == bytes));
}

fn seeds() -> Vec<Vec<u8>> {
    let (key, list) = (&b"key"[..], || vec![&b"one"[..], b""]);
    let requests = [
        Request::Evidence,
        Request::Get { key },
        Request::Set {
            key,
            value: b"value",
            flags: 1,
            expires: 2,
        },
        Request::SignedHead {
            nonce: [1; 32],
            since: 2,
        },
        Request::Provision {
            create: true,
            owner_key: key,
            tls_key: key,
            chain: list(),
        },
    ];
    let replies = [
        Reply::Evidence {
            stage: Stage::Serving,
            store_id: [1; 32],
            report: b"report",
            certificates: list(),
        },
        Reply::VtpmEvidence {
            stage: Stage::AwaitingOwner,
            store_id: [1; 32],
            hcl_report: b"report",
            quote: Quote {
                message: b"message".into(),
                signature: b"signature".into(),
                pcrs: vec![[2; 32], [3; 32]],
            },
        },
        Reply::Proved {
            head: "0".repeat(224).parse().unwrap(),
            proofs: list(),
        },
        Reply::UnprovedMiss,
        Reply::SignedHead(b"head"),
        Reply::Provisioned,
        Reply::Starting,
        Reply::Busy,
        Reply::Failed("why"),
    ];
    let requests = requests.iter().map(Request::encode);
    requests.chain(replies.iter().map(Reply::encode)).collect()
}
