//! Random addresses for what must wait in memory.
//!
//! Encrypted memory can be replayed only to the address that it was recorded at. An allocator hands
//! out the same address again and again, so yesterday's challenge would fit today's slot exactly.
//!
//! This only lowers a blind replay's odds. It does nothing against an attacker who watches which addresses are
//! written, or who replays the whole allocation: the bindings catch those.

use std::ops::Deref;

use crate::entropy;

/// How many places a value may take. A replay at a fixed address fits once in so many tries.
const PLACES: usize = 64;
/// The unit in which memory is encrypted.
const BLOCK: usize = 16;

fn random_place() -> usize {
    // Placement only backs up other checks, and those report a failed generator.
    entropy::fresh::<8>().map_or(0, |bytes| usize::from(bytes[0]) % PLACES)
}

/// A random number of bytes to leave unused at the start of a buffer.
pub(crate) fn random_padding() -> usize {
    random_place() * BLOCK
}

/// A value at a random place on the heap.
pub(crate) struct Scattered<T> {
    places: Box<[T]>,
    place: usize,
}

impl<T: Default> Scattered<T> {
    pub(crate) fn new(value: T) -> Self {
        let mut places: Box<[T]> = (0..PLACES).map(|_| T::default()).collect();
        let place = random_place();
        places[place] = value;
        Self { places, place }
    }
}

impl<T> Deref for Scattered<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.places[self.place % PLACES]
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn values_take_every_place_within_their_allocation() {
        let offsets: HashSet<usize> = (0..5000)
            .map(|_| Scattered::new([7u8; 32]))
            .inspect(|value| assert_eq!(**value, [7; 32]))
            .map(|value| value.as_ptr().addr() - value.places.as_ptr().addr())
            .collect();
        assert_eq!(offsets.len(), PLACES);
    }
}
