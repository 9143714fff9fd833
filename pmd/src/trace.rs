//! Formats firmware commands and their replies for the debug log.

use std::fmt;

/// Big-endian words in hexadecimal. Runs of zero words are skipped by giving the next offset.
pub(crate) struct HexDump<'a>(pub &'a [u8]);

impl fmt::Display for HexDump<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{} bytes]", self.0.len())?;
        let mut skipped = true;
        for (index, &word) in self.0.as_chunks().0.iter().enumerate() {
            let word = u32::from_be_bytes(word);
            if word != 0 {
                if skipped {
                    write!(f, " {:#x}:", 4 * index)?;
                }
                write!(f, " {word:08x}")?;
            }
            skipped = word == 0;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zero_words_are_skipped_without_losing_positions() {
        let bytes = [1, 4, 0, 0, 0, 0, 0, 9, 0, 0, 0, 0, 0, 0, 0, 6, 0, 0, 0, 0];
        let shown = HexDump(&bytes).to_string();
        assert_eq!(shown, "[20 bytes] 0x0: 01040000 00000009 0xc: 00000006");
    }
}
