//! The payload: from its boot, through its one session, to each request.
//!
//! Its memory can be rewound, so nothing fresh comes from state in it. Nonces, salts and handles are
//! drawn from [`Entropy`](crate::Entropy) each time, and a new key is the HMAC of such bytes under a secret from the
//! Secure Processor. Signatures' nonces follow from the key and the message. The two requests to the
//! Secure Processor follow from the launch alone, so that a sequence number has one plaintext.

use snp_abi::secrets::SecretsPage;
use snp_mailbox::{Launch, MAX_MESSAGE, Payload, Shared, SpPort};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, TryFromBytes, Unaligned};
use zeroize::Zeroize;

use crate::block::BLOCK_LEN;
use crate::ciphers::Runner;
use crate::keys::Keys;
use crate::message::{self, Command, Doorbell, Hello, Kind, Material, Order, PIECE};
use crate::message::{Welcome, Wrapped};
use crate::sealed::{self, Label, OVERHEAD, Salt, Secret, Text};
use crate::{Algorithm, Entropy, Refusal, sp};

const AWAITING_CLIENT: u8 = 1;
const SERVING: u8 = 2;

/// Every secret that a vault keeps between requests. It starts as zeros.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
#[allow(missing_debug_implementations)]
pub struct Secrets {
    keys: Keys,
    phase: u8,
    uses_blocks: u8,
    host_data: [u8; 32],
    exchange: [u8; 32],
    /// The Secure Processor's derived key, until the client's share has been mixed in.
    wrapping: [u8; 32],
    session: [u8; 32],
    sequence: U64,
    last_reply: Salt,
}

/// A vault, in memory that it borrows.
#[allow(missing_debug_implementations)]
pub struct VaultVm<'a> {
    /// Its state.
    pub secrets: &'a mut Secrets,
    /// Whether that lies in memory from `memfd_secret`.
    pub secret_memory: bool,
    /// [`BLOCK_LEN`] private bytes, for the calls that come through the sealed channel.
    pub private_block: Shared<'a>,
    /// [`MAX_DATA`](crate::block::MAX_DATA) private bytes, for one call's data.
    pub scratch: &'a mut [u8],
    /// The source of every nonce, salt and handle, and a part of every new key.
    pub entropy: Entropy,
}

/// The length of a body, or why there is none.
type Answer = Result<usize, Refusal>;

/// Writes a status and the body that `answer` gives, and returns their length.
fn outcome(to: &mut [u8], answer: impl FnOnce(&mut [u8]) -> Answer) -> usize {
    let answer = answer(&mut to[1..]);
    to[0] = message::status(&answer);
    1 + answer.unwrap_or(0)
}

fn give(body: impl IntoBytes + Immutable, to: &mut [u8]) -> Answer {
    body.write_to_prefix(to).map_err(|_| Refusal::Malformed)?;
    Ok(size_of_val(&body))
}

fn parse<T: TryFromBytes>(bytes: &[u8]) -> Result<T, Refusal> {
    T::try_read_from_bytes(bytes).map_err(|_| Refusal::Malformed)
}

impl Payload for VaultVm<'_> {
    fn boot(
        &mut self,
        launch: Launch<'_>,
        sp: &mut dyn SpPort,
        greeting: &mut [u8; MAX_MESSAGE],
    ) -> usize {
        let page: &SecretsPage = zerocopy::transmute_ref!(&*launch.secrets);
        let vmpck = Secret::new(page.vmpck[0]);
        launch.secrets.zeroize();
        // A random key here would let a rewound boot seal two report requests under one nonce.
        let exchange = sealed::derive(&vmpck, Label::Exchange, &[]);
        let data = zerocopy::transmute!([sealed::public_key(&exchange), [0; 32]]);
        outcome(greeting, |to| {
            let answers = sp::report_and_key(sp, &vmpck, data);
            let (report, derived) = answers.ok_or(Refusal::NoSecureProcessor)?;
            let state = &mut *self.secrets;
            (state.exchange, state.wrapping) = (*exchange, derived);
            (state.host_data, state.phase) = (report.host_data, AWAITING_CLIENT);
            give(report, to)
        })
    }

    fn handle(
        &mut self,
        request: &[u8],
        sp: &mut dyn SpPort,
        reply: &mut [u8; MAX_MESSAGE],
    ) -> usize {
        self.handle_shared(request, Shared::default(), sp, reply)
    }

    fn handle_shared(
        &mut self,
        request: &[u8],
        shared: Shared<'_>,
        _: &mut dyn SpPort,
        reply: &mut [u8; MAX_MESSAGE],
    ) -> usize {
        outcome(reply, |to| {
            let (kind, body) = request.split_at_checked(1).ok_or(Refusal::Malformed)?;
            match (parse(kind)?, self.secrets.phase) {
                (Kind::Hello, AWAITING_CLIENT) => self.hello(parse(body)?, to),
                (Kind::Command, SERVING) => self.command(body, to),
                (Kind::Doorbell, SERVING) if self.secrets.uses_blocks == 1 => {
                    self.doorbell(parse(body)?, shared)
                }
                _ => Err(Refusal::Malformed),
            }
        })
    }
}

impl VaultVm<'_> {
    fn hello(&mut self, mut text: [u8; OVERHEAD + size_of::<Hello>()], to: &mut [u8]) -> Answer {
        let (text, state) = (Text::new(&mut text)?, &mut *self.secrets);
        let salt = *text.salt;
        let hello: Hello = parse(text.open_as(&state.exchange, Label::Hello)?)?;
        if sealed::host_data(&hello.share) != state.host_data {
            return Err(Refusal::NotAuthentic);
        }
        // A host can come by the derived key on AMD's firmware, so that alone wraps nothing.
        state.wrapping = *sealed::derive(&state.wrapping, Label::Wrapping, &[&hello.share]);
        (state.session, state.uses_blocks) = (hello.session, hello.uses_blocks);
        state.phase = SERVING;
        let secret_memory = self.secret_memory.into();
        self.reply(&salt, to, |_, to| give(Welcome { secret_memory }, to))
    }

    fn doorbell(&mut self, bell: Doorbell, shared: Shared<'_>) -> Answer {
        let mut blocks = shared.words().chunks_exact(BLOCK_LEN / 8);
        let block = blocks.nth(bell.block.get() as usize);
        let block = Shared::new(block.ok_or(Refusal::Malformed)?);
        self.runner(false).run(block, bell.len.get() as usize)?;
        Ok(0)
    }

    #[inline(never)]
    fn command(&mut self, sealed: &[u8], to: &mut [u8]) -> Answer {
        let mut buffer = [0; MAX_MESSAGE];
        let buffer = buffer.get_mut(..sealed.len()).ok_or(Refusal::Malformed)?;
        buffer.copy_from_slice(sealed);
        let text = Text::new(buffer)?;
        let salt = *text.salt;
        let body = text.open(&self.secrets.session, Label::Request, &[])?;
        let (command, argument) = Command::ref_from_prefix(body).map_err(|_| Refusal::Malformed)?;
        if command.sequence.get() <= self.secrets.sequence.get() {
            return Err(Refusal::NotAuthentic);
        }
        self.secrets.sequence = command.sequence;
        self.reply(&salt, to, |vm, to| vm.obey(command, argument, to))
    }

    /// Seals an outcome as the reply to the request that had this salt.
    fn reply(
        &mut self,
        request: &Salt,
        to: &mut [u8],
        answer: impl FnOnce(&mut Self, &mut [u8]) -> Answer,
    ) -> Answer {
        let len = OVERHEAD + outcome(Text::new(to)?.body, |to| answer(self, to));
        let (text, state) = (Text::new(&mut to[..len])?, &mut *self.secrets);
        state.last_reply = text.seal(&state.session, Label::Reply, request, self.entropy)?;
        Ok(len)
    }

    fn obey(&mut self, command: &Command, argument: &[u8], to: &mut [u8]) -> Answer {
        let (order, subject) = (parse(&[command.order])?, command.subject.get());
        let key = match order {
            Order::Generate => self.generate(parse(argument)?)?,
            Order::Import => {
                let mut text: [u8; OVERHEAD + size_of::<Material>()] = parse(argument)?;
                parse(Text::new(&mut text)?.open_as(&self.secrets.exchange, Label::Import)?)?
            }
            Order::Unwrap => {
                let Wrapped { header, mut text } = parse(argument)?;
                let text = Text::new(&mut text)?;
                parse(text.open(&self.secrets.wrapping, Label::Wrapped, &header)?)?
            }
            Order::Wrap => return give(self.wrap(subject)?, to),
            Order::Destroy => return self.secrets.keys.destroy(subject).map(|()| 0),
            Order::Put | Order::Run | Order::Get => {
                return self.piece(order, command, argument, to);
            }
        };
        give(self.secrets.keys.add(key, self.entropy)?, to)
    }

    /// A key rests on both the CPU's generator and the Secure Processor's.
    fn generate(&self, code: u8) -> Result<Material, Refusal> {
        let algorithm = Algorithm::from_code(code).ok_or(Refusal::BadKey)?;
        let (mut key, len) = (Material::new_zeroed(), algorithm.key_len());
        key.algorithm = code;
        loop {
            let mut fresh = [0; 32];
            (self.entropy)(&mut fresh)?;
            let mixed = sealed::derive(&self.secrets.exchange, Label::NewKey, &[&fresh]);
            key.bytes[..len].copy_from_slice(&mixed[..len]);
            // One draw in 2^32 is no P-256 scalar.
            if algorithm != Algorithm::EcdsaP256 || p256::SecretKey::from_slice(&*mixed).is_ok() {
                return Ok(key);
            }
        }
    }

    fn wrap(&self, handle: u64) -> Result<Wrapped, Refusal> {
        let (mut wrapped, state) = (Wrapped::new_zeroed(), &*self.secrets);
        wrapped.header = Wrapped::HEADER;
        let text = Text::new(&mut wrapped.text)?;
        (text.body).copy_from_slice(state.keys.get(handle)?.as_bytes());
        text.seal(
            &state.wrapping,
            Label::Wrapped,
            &wrapped.header,
            self.entropy,
        )?;
        Ok(wrapped)
    }

    fn piece(&mut self, order: Order, command: &Command, piece: &[u8], to: &mut [u8]) -> Answer {
        let offset = usize::try_from(command.subject.get()).map_err(|_| Refusal::Malformed)?;
        let starts_anew = order != Order::Get && offset == 0;
        if !starts_anew && command.follows != self.secrets.last_reply {
            return Err(Refusal::Malformed);
        }
        let block = self.private_block;
        block.write(offset, piece)?;
        let wanted = match order {
            Order::Get => offset..BLOCK_LEN,
            Order::Run => {
                self.runner(true).run(block, offset + piece.len())?;
                0..offset + piece.len()
            }
            _ => 0..0,
        };
        let len = wanted.len().min(PIECE);
        block.read(wanted.start, &mut to[..len])?;
        Ok(len)
    }

    fn runner(&mut self, is_private: bool) -> Runner<'_> {
        Runner {
            keys: &self.secrets.keys,
            scratch: self.scratch,
            entropy: self.entropy,
            is_private,
        }
    }
}
