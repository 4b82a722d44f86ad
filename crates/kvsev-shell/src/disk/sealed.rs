//! A file of encrypted records.
//!
//! Each file has its own key, from the owner key and a random salt. Each frame has a random nonce:
//! a counter would lie in memory, and be rewound with it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use sha2::{Digest, Sha256};
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::chunker::{Chunker, FRAME, Fill};
use super::reserve::Reserve;
use super::seam::DiskFile;
use crate::entropy;
use crate::error::{At, Error, FileProblem, VERSION};
use crate::owner_key::OwnerKey;

pub(crate) const HEADER_LEN: u64 = size_of::<Header>() as u64;
pub(super) const MARK_LEN: usize = 16;

/// Set in the length of a record's last frame.
const LAST: u32 = 1 << 31;
const PREFIX_LEN: usize = 4 + NONCE_LEN;
const TAG_LEN: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Log,
    Snapshot,
}

impl Kind {
    fn magic(self) -> [u8; 12] {
        match self {
            Self::Log => *b"KVSEV-LOG\0\0\0",
            Self::Snapshot => *b"KVSEV-SNAP\0\0",
        }
    }
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Header {
    magic: [u8; 12],
    version: U32,
    store_id: [u8; 32],
    salt: [u8; 32],
    /// It has no key, and only tells damage from another store's file.
    checksum: [u8; 16],
}

const _: () = assert!(size_of::<Header>() == 96);

impl Header {
    fn fields(&self) -> &[u8] {
        &self.as_bytes()[..std::mem::offset_of!(Self, checksum)]
    }

    fn expected_checksum(&self) -> [u8; 16] {
        let digest: [u8; 32] = Sha256::digest(self.fields()).into();
        let [checksum, _]: [[u8; 16]; 2] = zerocopy::transmute!(digest);
        checksum
    }
}

/// A file as the disk has it.
#[derive(Clone)]
pub(crate) struct Raw {
    pub(super) file: Arc<dyn DiskFile>,
    pub(super) path: PathBuf,
    pub(super) kind: Kind,
    pub(super) reserve: Arc<Reserve>,
}

pub(crate) struct SealedFile {
    pub(super) raw: Raw,
    pub(super) version: u32,
    cipher: LessSafeKey,
}

/// Where a frame begins, and the tag of the one before it in its record.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    pub(super) offset: u64,
    chain: [u8; TAG_LEN],
}

impl Cursor {
    pub(super) fn at(offset: u64) -> Self {
        let chain = [0; TAG_LEN];
        Self { offset, chain }
    }

    fn aad(&self, length: [u8; 4]) -> Aad<Vec<u8>> {
        Aad::from([&self.offset.to_le_bytes()[..], &length, &self.chain].concat())
    }

    fn pass(&mut self, plaintext_len: usize, tag: &[u8]) {
        self.offset += (PREFIX_LEN + plaintext_len + TAG_LEN) as u64;
        self.chain.copy_from_slice(tag);
    }
}

/// A record that lacks its last frame.
pub(crate) struct Unfinished {
    pub(super) start: u64,
    pub(super) cursor: Cursor,
    rest: Vec<u8>,
}

#[derive(PartialEq)]
enum Frame {
    More,
    Last,
    /// It is incomplete, or not authentic.
    Bad,
}

impl SealedFile {
    /// Gives the empty file `raw` its header.
    pub(super) fn create(raw: Raw, owner: &OwnerKey, store_id: [u8; 32]) -> Result<Self, Error> {
        // The operating system's generator lies in memory too, so the salt takes both.
        let (fresh, secret) = (entropy::fresh::<32>()?, entropy::secret::<32>()?);
        let mut header = Header {
            magic: raw.kind.magic(),
            version: VERSION.into(),
            store_id,
            salt: std::array::from_fn(|at| fresh[at] ^ secret[at]),
            checksum: [0; 16],
        };
        header.checksum = header.expected_checksum();
        raw.write(header.as_bytes(), 0)?;
        Ok(Self::keyed(raw, &header, owner))
    }

    pub(super) fn open(raw: Raw, owner: &OwnerKey, store_id: [u8; 32]) -> Result<Self, Error> {
        let header = raw.header()?;
        if header.store_id != store_id {
            let store_id = header.store_id;
            return Err(FileProblem::WrongKey { store_id }.at(&raw.path));
        }
        Ok(Self::keyed(raw, &header, owner))
    }

    fn keyed(raw: Raw, header: &Header, owner: &OwnerKey) -> Self {
        let key = owner.derive("kvsev file key v1", header.fields());
        let key = UnboundKey::new(&AES_256_GCM, &*key).expect("the key has 32 bytes");
        Self {
            version: header.version.get(),
            raw,
            cipher: LessSafeKey::new(key),
        }
    }

    /// What follows a log's record once its epoch is sealed. No frame begins like this.
    ///
    /// It is read from the file each time, since a copy that rested in memory may be garbled.
    pub(super) fn mark(&self) -> Result<[u8; MARK_LEN], Error> {
        let (mut mark, salt) = ([0xff; MARK_LEN], std::mem::offset_of!(Header, salt));
        match self.raw.read(&mut mark[4..], salt as u64)? {
            true => Ok(mark),
            false => Err(self.damaged(0)),
        }
    }

    pub(crate) fn damaged(&self, offset: u64) -> Error {
        FileProblem::Damaged { offset }.at(&self.raw.path)
    }

    pub(crate) fn size(&self) -> Result<u64, Error> {
        self.raw.file.size().at(&self.raw.path)
    }

    pub(crate) fn sync(&self) -> Result<(), Error> {
        self.raw.file.sync_data().at(&self.raw.path)
    }

    pub(super) fn set_len(&self, len: u64) -> Result<(), Error> {
        self.raw.file.set_len(len).at(&self.raw.path)
    }

    /// Writes one record of whatever `fill` puts, and returns where it ends.
    pub(super) fn write_record(&self, offset: u64, fill: impl Fill) -> Result<u64, Error> {
        self.finish_record(self.begin_record(offset, fill)?, &[])
    }

    /// Writes all but a little of what `fill` puts.
    pub(crate) fn begin_record(&self, offset: u64, fill: impl Fill) -> Result<Unfinished, Error> {
        let (mut cursor, mut frame) = (Cursor::at(offset), Vec::new());
        let rest = Chunker::run(fill, &mut |plaintext| {
            self.write_frame(&mut cursor, plaintext, 0, &mut frame)
        })?;
        Ok(Unfinished {
            start: offset,
            cursor,
            rest,
        })
    }

    /// Ends a record with the few bytes of `trailer`, and returns where it ends.
    pub(crate) fn finish_record(&self, record: Unfinished, trailer: &[u8]) -> Result<u64, Error> {
        let (mut cursor, rest) = (record.cursor, record.rest);
        let plaintext = [&rest, trailer].concat();
        self.write_frame(&mut cursor, &plaintext, LAST, &mut Vec::new())?;
        Ok(cursor.offset)
    }

    fn write_frame(
        &self,
        cursor: &mut Cursor,
        plaintext: &[u8],
        flags: u32,
        frame: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let length = u32::try_from(plaintext.len()).expect("a frame is short");
        let length = (length | flags).to_le_bytes();
        let [nonce @ .., _, _, _, _] = entropy::fresh::<16>()?;
        frame.clear();
        frame.reserve(PREFIX_LEN + plaintext.len() + TAG_LEN);
        for part in [&length[..], &nonce, plaintext] {
            frame.extend_from_slice(part);
        }
        let nonce = Nonce::assume_unique_for_key(nonce);
        let tag = (self.cipher)
            .seal_in_place_separate_tag(nonce, cursor.aad(length), &mut frame[PREFIX_LEN..])
            .expect("a frame is short");
        frame.extend_from_slice(tag.as_ref());
        self.raw.write(frame, cursor.offset)?;
        cursor.pass(plaintext.len(), tag.as_ref());
        Ok(())
    }

    /// Appends the plaintext of one frame, and moves past it.
    fn read_frame(&self, cursor: &mut Cursor, plaintext: &mut Vec<u8>) -> Result<Frame, Error> {
        let mut prefix = [0; PREFIX_LEN];
        let is_whole = self.raw.read(&mut prefix, cursor.offset)?;
        let [a, b, c, d, nonce @ ..] = prefix;
        let word = u32::from_le_bytes([a, b, c, d]);
        let (len, start) = ((word & !LAST) as usize, plaintext.len());
        if !is_whole || len > FRAME {
            return Ok(Frame::Bad);
        }
        plaintext.resize(start + len + TAG_LEN, 0);
        let sealed = &mut plaintext[start..];
        let is_whole = self.raw.read(sealed, cursor.offset + PREFIX_LEN as u64)?;
        let aad = cursor.aad([a, b, c, d]);
        let mut next = *cursor;
        next.pass(len, &sealed[len..]);
        let nonce = Nonce::assume_unique_for_key(nonce);
        if !is_whole || self.cipher.open_in_place(nonce, aad, sealed).is_err() {
            plaintext.truncate(start);
            return Ok(Frame::Bad);
        }
        plaintext.truncate(start + len);
        *cursor = next;
        Ok(match word & LAST {
            0 => Frame::More,
            _ => Frame::Last,
        })
    }

    /// Replaces `plaintext` by the record at `offset`. Returns its end, if it is whole and authentic.
    ///
    /// Memory grows only by frames that are authentic.
    pub(crate) fn read_record(
        &self,
        offset: u64,
        plaintext: &mut Vec<u8>,
    ) -> Result<Option<u64>, Error> {
        let mut cursor = Cursor::at(offset);
        plaintext.clear();
        loop {
            match self.read_frame(&mut cursor, plaintext)? {
                Frame::More => {}
                Frame::Last => return Ok(Some(cursor.offset)),
                Frame::Bad => return Ok(None),
            }
        }
    }

    /// Whether the record at `offset` is authentic, and holds just what `fill` puts and `trailer`.
    pub(crate) fn holds_record(
        &self,
        offset: u64,
        fill: impl Fill,
        trailer: &[u8],
    ) -> Result<bool, Error> {
        let (mut cursor, mut found, mut is_same) = (Cursor::at(offset), Vec::new(), true);
        let mut compare = |expected: &[u8], kind| {
            found.clear();
            is_same &= self.read_frame(&mut cursor, &mut found)? == kind && found == expected;
            Ok(())
        };
        let rest = Chunker::run(fill, &mut |expected| compare(expected, Frame::More))?;
        compare(&[&rest, trailer].concat(), Frame::Last)?;
        Ok(is_same)
    }
}

impl Raw {
    /// A file outside any store's directory, which errors call `path`.
    pub(crate) fn new(file: Arc<dyn DiskFile>, path: &Path, kind: Kind) -> Self {
        Self {
            file,
            path: path.into(),
            kind,
            reserve: Arc::default(),
        }
    }

    pub(super) fn write(&self, bytes: &[u8], offset: u64) -> Result<(), Error> {
        (self.reserve.write(&*self.file, bytes, offset)).at(&self.path)
    }

    /// Returns whether the file is long enough.
    pub(super) fn read(&self, bytes: &mut [u8], offset: u64) -> Result<bool, Error> {
        match self.file.read_exact_at(bytes, offset) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(false),
            read => read.map(|()| true).at(&self.path),
        }
    }

    fn header(&self) -> Result<Header, Error> {
        let mut header = Header::new_zeroed();
        // Only the magic and the version are the same in every format.
        let (start, rest) = header.as_mut_bytes().split_at_mut(16);
        let (has_start, is_whole) = (self.read(start, 0)?, self.read(rest, 16)?);
        let version = header.version.get();
        let problem = if has_start && header.magic != self.kind.magic() {
            FileProblem::Unrecognised
        } else if has_start && version > VERSION {
            FileProblem::NewerFormat { version }
        } else if !is_whole || header.checksum != header.expected_checksum() {
            FileProblem::Damaged { offset: 0 }
        } else {
            return Ok(header);
        };
        Err(problem.at(&self.path))
    }
}
