//! Keys that a release wrapped come back in every later one.
//!
//! These fail until a new image is also in `released/`, in `RELEASED` of `src/images.rs`, and in a
//! folder of `tests/fixtures` with a key of each algorithm that it wrapped. So the client's side of the
//! protocol, the wrapped format, an image's measurement and the software SP's derived keys cannot
//! change unseen.

use std::{fs, path::Path};

use kvsev_vault::{Algorithm, Builder, Key, Platform, Vault, images};

use crate::support::*;

/// Whether the two have one purpose and one secret.
fn are_the_same(key: &Key, known: &Key) -> bool {
    let block = |key: &Key| {
        let mut data = [0; 16];
        key.hazardous_encrypt(&[0; 16], &mut data).map(|()| data)
    };
    let opens = |seal| key.open(b"", &mut [], &seal).is_ok();
    key.algorithm() == known.algorithm()
        && (key.mac(b""), key.sign(b""), block(key))
            == (known.mac(b""), known.sign(b""), block(known))
        && known.seal(b"", &mut []).ok().is_none_or(opens)
}

fn sevens(vault: &Vault, algorithm: Algorithm) -> Key {
    vault
        .import(algorithm, &[7; 32][..algorithm.key_len()])
        .unwrap()
}

/// Each folder has a release's image, and what it wrapped for `client(1)`: a key of sevens for each
/// algorithm.
fn each_releases_keys_come_back(builder: Builder) {
    let vault = builder.start().unwrap();
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    let mut tried = Vec::new();
    for release in fs::read_dir(fixtures).unwrap().map(|it| it.unwrap().path()) {
        let image = fs::read(release.join("vault.img")).unwrap();
        assert!(images().any(|it| it == image), "{release:?} is not carried");
        let keys = fs::read_to_string(release.join("wrapped-keys.hex")).unwrap();
        assert!(keys.lines().count() >= 11);
        for (wrapped, &algorithm) in keys.lines().zip(Algorithm::ALL) {
            let key = vault.unwrap_key(&bytes(wrapped)).unwrap();
            assert!(
                are_the_same(&key, &sevens(&vault, algorithm)),
                "{algorithm:?}"
            );
        }
        tried.push(image);
    }
    let has_fixture = |image| tried.iter().any(|it| it == image);
    assert!(images().all(has_fixture), "an image has no fixture");
}

#[test]
fn keys_cross_releases_in_a_simulated_vault() {
    each_releases_keys_come_back(client(1).simulated());
}

#[test]
#[ignore = "needs KVM"]
fn keys_cross_releases_on_kvm() {
    each_releases_keys_come_back(client(1).require(Platform::Kvm));
}
