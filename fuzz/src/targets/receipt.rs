//! Receipts and signed heads, checked for a store that has only ever signed one.
//!
//! Only what the store signed may be accepted, and it must have one encoding.

use std::sync::LazyLock;

use kvsev_receipt::{Checker, Receipt, SignedHead};
use zerocopy::IntoBytes;

use super::Target;
use crate::evidence::{self, RECEIPT, fact, start_of_2027};

pub const TARGET: Target = Target {
    seeds,
    check,
    heap: (256 << 10, 64),
};

static CHECKER: LazyLock<Checker> = LazyLock::new(|| {
    Checker::new(fact("store")).policy(evidence::policy().allow_measurement(fact("measurement")))
});

/// The receipt's own key and nonce are asked for, so that only its bytes defend them.
fn accepts(receipt: &Receipt) -> bool {
    let (key, nonce) = (receipt.unverified_key(), receipt.unverified_nonce());
    let verdict = CHECKER
        .check(receipt, key, nonce, start_of_2027())
        .map(|verified| {
            assert_eq!((key, nonce), (&b"motd"[..], &fact("nonce")));
            assert_eq!(verified.value(), Some(&b"hello"[..]));
            assert_eq!(verified.head().as_ref().as_bytes(), fact::<112>("head"));
        });
    verdict.is_ok()
}

fn check(bytes: &[u8]) {
    if let Ok(receipt) = Receipt::decode(bytes) {
        assert_eq!(receipt.encode(), bytes, "a receipt has one encoding");
        assert!(accepts(&receipt) || bytes != RECEIPT);
    }
    if let Ok(signed) = SignedHead::decode(bytes) {
        assert_eq!(signed.encode(), bytes, "a signed head has one encoding");
        let verdict = CHECKER.check_head(&signed, &fact("nonce"), start_of_2027());
        assert!(
            verdict.is_err(),
            "the store signed for a key, and never for a bare head"
        );
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let signed_head = [b"KVSEVHED\x01", evidence::signed_head_body()].concat();
    vec![RECEIPT.into(), signed_head]
}
