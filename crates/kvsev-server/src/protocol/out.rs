//! The bytes of replies, as each protocol adds to them.

use crate::held::Buffer;

pub(super) const NOT_A_NUMBER: &str =
    "CLIENT_ERROR cannot increment or decrement non-numeric value";
pub(super) const NO_MEMORY: &str = "SERVER_ERROR out of memory storing object";

#[derive(Default)]
pub(crate) struct Out(pub(super) Buffer);

impl Out {
    pub(super) fn put(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.end().extend_from_slice(bytes.as_ref());
        self
    }

    pub(super) fn number(&mut self, number: impl itoa::Integer) -> &mut Self {
        self.put(itoa::Buffer::new().format(number))
    }

    pub(super) fn line(&mut self, bytes: impl AsRef<[u8]>) {
        (self.0.end()).reserve(bytes.as_ref().len() + "\r\nEND\r\n".len());
        self.put(bytes).put("\r\n");
    }
}
