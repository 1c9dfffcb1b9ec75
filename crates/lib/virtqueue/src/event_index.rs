//! The rule by which one side of a queue asks to be woken (virtio 1.2, section 2.7.10).

/// Whether `event` is in `old..new`, all modulo 2^16.
pub fn passes(event: u16, old: u16, new: u16) -> bool {
    event.wrapping_sub(old) < new.wrapping_sub(old)
}

#[cfg(test)]
mod tests {
    use super::passes;

    #[test]
    fn an_event_index_is_passed_once_even_across_the_wrap() {
        for old in [0, 7, u16::MAX - 1, u16::MAX] {
            let new = old.wrapping_add(3);
            let passed = (0..=u16::MAX).filter(|&event| passes(event, old, new));
            assert_eq!(passed.count(), 3);
            assert!(passes(old, old, new) && passes(new.wrapping_sub(1), old, new));
            assert!(!passes(new, old, new) && !passes(old.wrapping_sub(1), old, new));
        }
    }
}
