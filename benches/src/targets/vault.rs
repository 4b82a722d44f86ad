//! The vault, beside the same cipher outside it.
//!
//! A vault on KVM seals in place. "Outside" is the same cipher crate in this process.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use aes_gcm::aes::Aes256Enc;
use aes_gcm::{AeadInPlace, AesGcm, KeyInit, aead::consts::U12};
use anyhow::anyhow;
use kvsev_bench::figure;
use kvsev_vault::{Algorithm, Builder, Call, ClientKey, Key, Platform, Vault};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use sha2::{Digest, Sha256};
use snp_host::LocalHost;

use super::Session;
use super::row::{Target, at_least, published};
use crate::rounds::{Samples, race};
use crate::servers::HostDaemon;

pub(super) const LARGE: [Target; 2] = [
    at_least(
        "vault-64k",
        "AES-256-GCM on 64 KiB in the vault, a call at a time, times the same code outside",
        0.7,
    ),
    at_least("vault-64k-batched", "The same, 8 messages a batch", 0.7),
];

pub(super) const SMALL: [Target; 2] = [
    published(
        "vault-call",
        "µs to seal 64 bytes in the vault, with an exit",
    ),
    published("vault-call-batched", "The same, 64 calls a batch"),
];

pub(super) const DAEMON: Target = published(
    "vault-daemon",
    "µs to seal 64 bytes in a vault in `kvsev host`",
);

const LARGE_LEN: usize = 64 << 10;
const SMALL_LEN: usize = 64;

/// Does some operations, and says how many.
type Contender<'a> = Box<dyn FnMut() -> anyhow::Result<usize> + 'a>;

/// Each contender's microseconds for one operation.
fn compare<const N: usize>(
    session: &Session,
    mut contenders: [Contender<'_>; N],
) -> anyhow::Result<[Samples; N]> {
    let samples = race(session.rounds, session.turn, N, |contender, count| {
        let (start, mut done) = (Instant::now(), 0);
        while done < count {
            done += contenders[contender]()? as u64;
        }
        Ok(start.elapsed().mul_f64(count as f64 / done as f64))
    })?;
    let micros = |it: usize| Samples(samples[it].0.iter().map(|nanos| nanos / 1e3).collect());
    Ok(std::array::from_fn(micros))
}

struct Subject {
    vault: Vault,
    key: Key,
}

impl Subject {
    fn new(place: impl FnOnce(Builder) -> Builder) -> anyhow::Result<Self> {
        let builder = Vault::builder(&ClientKey::generate()?).require(Platform::Kvm);
        let vault = place(builder).start()?;
        let key = vault.generate(Algorithm::Aes256Gcm)?;
        Ok(Self { vault, key })
    }

    fn embedded(polling: bool) -> anyhow::Result<Self> {
        let host = LocalHost::builder().polling(polling).kvm()?;
        let root = host.sp().certificates().last().map(Sha256::digest);
        let pin = root.unwrap_or_default().into();
        Self::new(|builder| builder.pin_software_sp(pin).host(Arc::new(host)))
    }

    fn seals(&self, len: usize, at_once: usize) -> Contender<'_> {
        let mut messages = vec![7; len * at_once];
        Box::new(move || {
            let seal = |data| Call::seal(&self.key, b"", data);
            let mut calls: Vec<_> = messages.chunks_mut(len).map(seal).collect();
            (self.vault.batch(&mut calls).into_iter()).try_for_each(|it| it.map(drop))?;
            Ok(at_once)
        })
    }

    fn signs(&self, algorithm: Algorithm) -> anyhow::Result<Contender<'_>> {
        let key = self.vault.generate(algorithm)?;
        Ok(Box::new(move || {
            Ok(key.sign(&[7; SMALL_LEN]).map(|_| 1)?)
        }))
    }
}

/// The vault's crate, with its key expanded once. The data is thrown away, so the nonce may repeat.
fn native(len: usize) -> Contender<'static> {
    let (cipher, mut data) = (AesGcm::<Aes256Enc, U12>::new(&[1; 32].into()), vec![7; len]);
    Box::new(move || {
        let tag = cipher.encrypt_in_place_detached(&[0; 12].into(), b"", black_box(&mut data));
        black_box(tag).map(|_| 1).map_err(|it| anyhow!("{it}"))
    })
}

fn ring(len: usize) -> anyhow::Result<Contender<'static>> {
    let key = UnboundKey::new(&AES_256_GCM, &[1; 32]).map_err(|it| anyhow!("{it}"))?;
    let (cipher, mut data) = (LessSafeKey::new(key), vec![7; len]);
    Ok(Box::new(move || {
        let nonce = Nonce::assume_unique_for_key([0; 12]);
        let tag = cipher.seal_in_place_separate_tag(nonce, Aad::empty(), black_box(&mut data));
        tag.map(|_| 1).map_err(|it| anyhow!("{it}"))
    }))
}

fn median(samples: &Samples) -> String {
    figure(samples.median())
}

pub(super) fn large_messages(session: &mut Session) -> anyhow::Result<()> {
    let (usual, exiting) = (Subject::embedded(true)?, Subject::embedded(false)?);
    let contenders = [
        usual.seals(LARGE_LEN, 1),
        usual.seals(LARGE_LEN, 8),
        exiting.seals(LARGE_LEN, 1),
        native(LARGE_LEN),
        ring(LARGE_LEN)?,
    ];
    let [lone, batched, exits, native, ring] = compare(session, contenders)?;
    let [ours, theirs, exits, ring] = [&lone, &native, &exits, &ring].map(median);
    let detail = format!("{ours} µs, against {theirs}; {exits} with no polling; ring takes {ring}");
    session.report(LARGE[0], native.over(&lone), detail);
    let detail = format!("{} µs a message", median(&batched));
    session.report(LARGE[1], native.over(&batched), detail);
    Ok(())
}

pub(super) fn small_calls(session: &mut Session) -> anyhow::Result<()> {
    let (usual, exiting) = (Subject::embedded(true)?, Subject::embedded(false)?);
    let contenders = [
        exiting.seals(SMALL_LEN, 1),
        exiting.seals(SMALL_LEN, 64),
        usual.seals(SMALL_LEN, 1),
        usual.seals(SMALL_LEN, 64),
        native(SMALL_LEN),
        exiting.signs(Algorithm::EcdsaP256)?,
        exiting.signs(Algorithm::Ed25519)?,
    ];
    let [lone, batched, rest @ ..] = compare(session, contenders)?;
    let [polled, polled_batch, native, ecdsa, ed25519] = rest.each_ref().map(median);
    let detail = format!(
        "{polled} if the guest may poll; {native} outside; a signature takes {ecdsa} with P-256 \
         and {ed25519} with Ed25519"
    );
    session.report(SMALL[0], lone, detail);
    let detail = format!("{polled_batch} if the guest may poll");
    session.report(SMALL[1], batched, detail);
    Ok(())
}

pub(super) fn through_the_daemon(session: &mut Session) -> anyhow::Result<()> {
    let daemon = HostDaemon::start(&session.options.kvsev, &[])?;
    let subject = Subject::new(|builder| builder.connect(&daemon.address))?;
    let shapes = [(SMALL_LEN, 1), (SMALL_LEN, 64), (LARGE_LEN, 1)];
    let contenders = shapes.map(|(len, at_once)| subject.seals(len, at_once));
    let [lone, batched, large] = compare(session, contenders)?;
    let [batched, large] = [&batched, &large].map(median);
    let detail = format!("{batched} in a batch of 64; 64 KiB take {large}");
    session.report(DAEMON, lone, detail);
    Ok(())
}
