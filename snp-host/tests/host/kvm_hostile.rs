//! Guests that break the rules, written in machine code.

use std::time::Duration;

use snp_host::LocalHost;
use snp_mailbox::layout::{self, port};
use snp_mailbox::{Host, HostError};

use crate::support::{
    EXERCISER, assert_faulted, image_of, in_time, keep_trying, spec, start_polling,
};

const REQUEST: usize = layout::MAILBOX;
const REPLY: usize = layout::MAILBOX + 0x880;
const DATA: usize = layout::IMAGE + 0x1000;

/// `jmp $`
const SPIN: &[u8] = &[0xeb, 0xfe];

/// `out port, al`
fn out(port: u16) -> Vec<u8> {
    vec![0xe6, port.try_into().unwrap()]
}

fn absolute(opcode: u8, address: usize) -> Vec<u8> {
    [
        &[opcode, 0x04, 0x25][..],
        &u32::try_from(address).unwrap().to_le_bytes(),
    ]
    .concat()
}

/// `mov dword [address], value`
fn store(address: usize, value: u32) -> Vec<u8> {
    [absolute(0xc7, address), value.to_le_bytes().into()].concat()
}

/// `mov eax, [address]`
fn load(address: usize) -> Vec<u8> {
    absolute(0x8b, address)
}

/// `mov eax, address; jmp rax`
fn jump(address: usize) -> Vec<u8> {
    [
        &[0xb8][..],
        &u32::try_from(address).unwrap().to_le_bytes(),
        &[0xff, 0xe0],
    ]
    .concat()
}

/// `body`, and then a jump back to its start.
fn forever(body: &[u8]) -> Vec<u8> {
    let back = -i8::try_from(body.len() + 2).unwrap();
    [body, &[0xeb], &back.to_le_bytes()].concat()
}

fn greet() -> Vec<u8> {
    [store(REPLY, 1), out(port::IDLE)].concat()
}

/// Copies the request's sequence number to the reply.
fn answer() -> Vec<u8> {
    [load(REQUEST), absolute(0x89, REPLY)].concat()
}

fn hosts() -> [LocalHost; 2] {
    let builder = LocalHost::builder().deadline(Duration::from_millis(50));
    [false, true].map(|threads| builder.clone().vcpu_threads(threads).kvm().unwrap())
}

/// Runs `code` as a boot and as a call. Each error goes to `check`, and the host must go on.
fn misbehave(code: &[u8], check: impl Fn(Option<HostError>)) {
    for host in hosts() {
        check(host.launch(&spec(&image_of(code))).err());

        let mut guest = host
            .launch(&spec(&image_of(&[&greet(), code].concat())))
            .unwrap();
        check(guest.call(b"").err());
        check(guest.call(b"").err());

        assert_eq!((host.stats().live_guests, host.sp().guest_count()), (0, 0));
        let mut next = host.launch(&spec(EXERCISER)).unwrap();
        assert_eq!(next.call(b"ewell").unwrap(), b"well");
    }
}

fn faults(code: &[u8], cause: &str) {
    // A guest whose misdeed goes unnoticed stops here, with another message.
    misbehave(&[code, &out(0x11)].concat(), |error| {
        assert_faulted(error, cause)
    });
}

#[test]
#[ignore = "needs KVM"]
fn an_endless_loop_is_ended() {
    in_time(|| {
        misbehave(SPIN, |error| assert_eq!(error, Some(HostError::Hung)));
    });
}

#[test]
#[ignore = "needs KVM"]
fn forging_progress_in_the_mailbox_buys_no_time() {
    in_time(|| {
        let increment_request = absolute(0xff, REQUEST);
        misbehave(&forever(&increment_request), |error| {
            assert_eq!(error, Some(HostError::Hung))
        });
    });
}

#[test]
#[ignore = "needs KVM"]
fn an_exception_is_a_triple_fault() {
    let (ud2, hlt, int3) = (&[0x0f, 0x0b][..], &[0xf4][..], &[0xcc][..]);
    for code in [ud2, hlt, int3] {
        faults(code, "triple fault");
    }
}

#[test]
#[ignore = "needs KVM"]
fn memory_is_protected() {
    for code in [
        load(0),
        load(layout::PAGE_TABLES),
        load(layout::TASK_STATE),
        load(DATA + 0x1000),
        load(layout::MAX_MEMORY),
        store(layout::IMAGE, 0),
        store(layout::PARAMETERS, 0),
        [store(DATA, 0x11e6), jump(DATA)].concat(),
        [store(REQUEST + 64, 0x11e6), jump(REQUEST + 64)].concat(),
    ] {
        faults(&code, "triple fault");
    }
    faults(
        &[store(DATA, 1), store(layout::SECRETS, 1)].concat(),
        "port 0x11",
    );
}

#[test]
#[ignore = "needs KVM"]
fn stray_port_io_is_named() {
    faults(&out(0x80), "wrote to I/O port 0x80");
    faults(&[0xe4, 0xe0], "read from I/O port 0xe0");
}

#[test]
#[ignore = "needs KVM"]
fn an_exit_that_is_not_listed_ends_the_guest() {
    // One page is shared, but the rest of its large page is mapped too, and so exits as MMIO.
    let mut image = image_of(&[load(layout::SHARED), load(layout::SHARED + 0x1000)].concat());
    image[36..40].copy_from_slice(&0x1000_u32.to_le_bytes());
    for host in hosts() {
        assert_faulted(host.launch(&spec(&image)).err(), "MmioRead(201000");
    }
}

#[test]
#[ignore = "needs KVM"]
fn an_endless_stream_of_sp_requests_is_cut_off() {
    in_time(|| {
        faults(&forever(&out(port::SP_REQUEST)), "Secure Processor");
    });
}

#[test]
#[ignore = "needs KVM"]
fn going_idle_without_an_answer_is_a_fault() {
    in_time(|| {
        faults(&forever(&out(port::IDLE)), "without answering");
        faults(
            &[store(REPLY, 77), out(port::IDLE)].concat(),
            "without answering",
        );
    });
}

#[test]
#[ignore = "needs KVM"]
fn junk_lengths_are_refused() {
    for host in hosts() {
        for len in [2049, 0x8000_0000, u32::MAX] {
            let cause = format!("{len} bytes");
            let greeting = [store(REPLY + 4, len), greet()].concat();
            assert_faulted(host.launch(&spec(&image_of(&greeting))).err(), &cause);

            let reply = [greet(), store(REPLY + 4, len), answer(), out(port::IDLE)].concat();
            let mut guest = host.launch(&spec(&image_of(&reply))).unwrap();
            assert_faulted(guest.call(b"").err(), &cause);
        }
    }
}

#[test]
#[ignore = "needs KVM and two cores"]
fn a_guest_that_breaks_while_polling_is_ended() {
    in_time(|| {
        for host in hosts() {
            let mut guest = host.launch(&spec(EXERCISER)).unwrap();
            start_polling(&host, &mut *guest, b"e");
            assert_eq!(guest.call(b"h"), Err(HostError::Hung));

            let mut guest = host.launch(&spec(EXERCISER)).unwrap();
            start_polling(&host, &mut *guest, b"e");
            assert_faulted(guest.call(b"?").err(), "panicked");
            assert_eq!(host.sp().guest_count(), 0);
        }
    });
}

#[test]
#[ignore = "needs KVM and two cores"]
fn a_guest_that_will_not_stop_polling_is_ended() {
    in_time(|| {
        // It behaves until it is first allowed to poll, and from then on answers but never exits.
        let (test_eax, skip_if_nonzero) = (vec![0x85, 0xc0], vec![0x75, 4]);
        let well = [
            answer(),
            load(REQUEST + 8),
            test_eax,
            skip_if_nonzero,
            out(port::IDLE),
        ]
        .concat();
        let code = [greet(), forever(&well), forever(&answer())].concat();
        for host in hosts() {
            keep_trying(|| {
                let mut guest = host.launch(&spec(&image_of(&code))).unwrap();
                let polled = host.stats().polled_calls;
                // If the cores are busy, the host recalls the guest at once and finds it hung.
                while guest.call(b"").is_ok() && host.stats().polled_calls < polled + 3 {}
                guest.retire().unwrap();
                assert_eq!(host.sp().guest_count(), 0);
                host.stats().polled_calls > polled
            });
        }
    });
}
