//! The vault's requests and blocks of calls. The target seals the fuzzer's commands.
//!
//! A request that the client did not seal may change no secret, and calls must stay in their block.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;

use kvsev_vault_vm::block::{BLOCK_LEN, Entry, MAX_DATA, Operation, Place};
use kvsev_vault_vm::message::{Command, Doorbell, Hello, Kind, Order, PIECE};
use kvsev_vault_vm::sealed::{self, Label, OVERHEAD, Salt, Text};
use kvsev_vault_vm::{Algorithm, Refusal, Secrets, VaultVm};
use snp_abi::report::Report;
use snp_mailbox::Shared;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::Target;
use crate::{Input, Seed, guest};

pub const TARGET: Target = Target {
    seeds,
    check,
    heap: (1 << 20, 8),
};

const MOST_STEPS: usize = 12;
const SHARE: [u8; 32] = [1; 32];
const SESSION: [u8; 32] = [2; 32];

const COMMAND: u8 = 0;
const IMPORT: u8 = 1;
const UNWRAP: u8 = 2;
const DOORBELL: u8 = 3;
const RAW: u8 = 4;

/// With no randomness, a key's handle is the number of its slot.
fn zeros(bytes: &mut [u8]) -> Result<(), Refusal> {
    bytes.fill(0);
    Ok(())
}

fn block() -> Vec<AtomicU64> {
    (0..BLOCK_LEN / 8).map(|_| AtomicU64::new(0)).collect()
}

fn with_vault<T>(secrets: &mut [u8], run: impl FnOnce(&mut VaultVm<'_>) -> T) -> T {
    run(&mut VaultVm {
        secrets: Secrets::mut_from_bytes(secrets).unwrap(),
        secret_memory: false,
        private_block: Shared::new(&block()),
        scratch: &mut vec![0; MAX_DATA],
        entropy: zeros,
    })
}

fn seal(body: &[u8], how: impl FnOnce(Text<'_>) -> Result<Salt, Refusal>) -> Vec<u8> {
    let mut bytes = vec![0; OVERHEAD + body.len()];
    let text = Text::new(&mut bytes).unwrap();
    text.body.copy_from_slice(body);
    how(text).unwrap();
    bytes
}

/// The state of a vault that has its session, and its public key.
static SERVING: LazyLock<(Vec<u8>, [u8; 32])> = LazyLock::new(|| {
    let mut secrets = vec![0; size_of::<Secrets>()];
    let public = with_vault(&mut secrets, |vm| {
        let greeting = guest::boot(vm, sealed::host_data(&SHARE), &[]);
        let report = Report::read_from_bytes(&greeting[1..]).unwrap();
        let public = *report.report_data.first_chunk().unwrap();
        let hello = Hello {
            share: SHARE,
            session: SESSION,
            uses_blocks: 1,
        };
        let hello = seal(hello.as_bytes(), |text| {
            text.seal_to(&public, Label::Hello, zeros)
        });
        let request = [&[Kind::Hello as u8], &hello[..]].concat();
        assert_eq!(guest::call(vm, &request, Shared::default())[0], 0);
        public
    });
    (secrets, public)
});

fn check(bytes: &[u8]) {
    let (mut input, mut last_body) = (Input(bytes), Vec::new());
    with_vault(&mut SERVING.0.clone(), |vm| {
        for sequence in 1..=MOST_STEPS as u64 {
            let Some(step) = input.step() else { break };
            let (order, subject, argument) = match step % 5 {
                COMMAND => (input.byte(), input.number(), input.long().to_vec()),
                IMPORT => {
                    let key = seal(input.short(), |text| {
                        text.seal_to(&SERVING.1, Label::Import, zeros)
                    });
                    (Order::Import as u8, 0, key)
                }
                UNWRAP => (Order::Unwrap as u8, 0, input.alter(&last_body)),
                DOORBELL => {
                    ring(vm, input.byte(), input.long());
                    continue;
                }
                _ => {
                    refuses(vm, input.long());
                    continue;
                }
            };
            let command = Command {
                sequence: sequence.into(),
                follows: [u8::from(step >= 0xf0); 32],
                order,
                // The largest numbers stand for those at the very end of the range.
                subject: (subject as i16 as u64).into(),
            };
            last_body = obey(
                vm,
                &command,
                &argument[..argument.len().min(PIECE)],
                &mut input,
            );
        }
    });
}

/// A request that the client did not seal changes no secret.
fn refuses(vm: &mut VaultVm<'_>, request: &[u8]) {
    let before = vm.secrets.as_bytes().to_vec();
    assert_ne!(
        guest::call(vm, request, Shared::default()).first(),
        Some(&0)
    );
    assert!(vm.secrets.as_bytes() == before);
}

/// Returns the body of the reply, which must be authentic whatever the command was.
fn obey(
    vm: &mut VaultVm<'_>,
    command: &Command,
    argument: &[u8],
    input: &mut Input<'_>,
) -> Vec<u8> {
    let body = [command.as_bytes(), argument].concat();
    let sealed = seal(&body, |text| {
        text.seal(&SESSION, Label::Request, &[], zeros)
    });
    let request = [&[Kind::Command as u8], &sealed[..]].concat();
    let altered = input.alter(&request);
    if altered != request {
        refuses(vm, &altered);
    }
    let mut reply = guest::call(vm, &request, Shared::default());
    assert_eq!(reply[0], 0);
    refuses(vm, &request);
    let text = Text::new(&mut reply[1..]).unwrap();
    text.open(&SESSION, Label::Reply, &[0; 32]).unwrap()[1..].into()
}

/// Runs `calls` in a shared block, of which the vault is told that `short_by` bytes fewer are calls.
fn ring(vm: &mut VaultVm<'_>, short_by: u8, calls: &[u8]) {
    let (words, before) = (block(), vm.secrets.as_bytes().to_vec());
    let (shared, len) = (
        Shared::new(&words),
        calls.len().saturating_sub(short_by.into()),
    );
    shared.write(0, calls).unwrap();
    let bell = Doorbell {
        block: 0.into(),
        len: (len as u32).into(),
    };
    let reply = guest::call(
        vm,
        &[&[Kind::Doorbell as u8], bell.as_bytes()].concat(),
        shared,
    );
    assert!(
        vm.secrets.as_bytes() == before,
        "a shared block changed a secret"
    );

    let mut after = vec![0; calls.len()];
    shared.read(0, &mut after).unwrap();
    assert_eq!(after[len..], calls[len..], "a write past the calls");
    let mut start = 0;
    while reply == [0] && start < len {
        let (entry, _) = Entry::ref_from_prefix(&after[start..]).unwrap();
        assert!(
            entry.operation != Operation::Sign as u8 || entry.status != 0,
            "a shared block had a key sign"
        );
        let lens = [entry.associated_len, entry.data_len].map(|it| it.get() as usize);
        start = Place::new(start, lens[0], lens[1]).unwrap().end;
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let command = |order: Order, argument: &[u8]| {
        Seed::of(&[COMMAND, order as u8])
            .number(0)
            .long(argument)
            .bytes(&[0])
            .0
    };
    let call = |operation| {
        let entry = Entry {
            operation,
            associated_len: 8.into(),
            data_len: 80.into(),
            ..Entry::new_zeroed()
        };
        [entry.as_bytes(), &[0; 88]].concat()
    };
    let mut seeds = Vec::new();
    for &algorithm in Algorithm::ALL {
        let calls = match algorithm as u8 {
            1 | 2 => [1, 2].map(call).concat(),
            3 => [3, 4].map(call).concat(),
            4 | 5 => call(5),
            _ => [6, 7].map(call).concat(),
        };
        let generate = command(Order::Generate, &[algorithm as u8]);
        seeds.push(
            [
                generate.clone(),
                command(Order::Run, &calls),
                command(Order::Get, &[]),
            ]
            .concat(),
        );
        seeds.push(Seed::of(&generate).bytes(&[DOORBELL, 0]).long(&calls).0);
    }
    let import = Seed::of(&[IMPORT]).short(&[4; 65]).bytes(&[0]).0;
    let (wrap, destroy) = (command(Order::Wrap, &[]), command(Order::Destroy, &[]));
    seeds.push(
        [
            import,
            wrap,
            vec![UNWRAP, 0, 0],
            destroy,
            vec![RAW, 1, 0, 2],
        ]
        .concat(),
    );
    seeds
}
