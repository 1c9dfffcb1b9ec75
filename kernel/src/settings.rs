//! The values that the launcher gave this run.

use abi::boot::{Key, records};
use spin::Once;

static SETTINGS: Once<&'static [u8]> = Once::new();

/// Makes the settings available. A platform may call it before [`crate::start`] does.
pub fn keep(settings: &'static [u8]) {
    SETTINGS.call_once(|| settings);
}

/// The `index`th value of a setting.
pub fn get(setting: impl Into<Key>, index: usize) -> Option<&'static [u8]> {
    let Key(wanted) = setting.into();
    records(SETTINGS.get()?)
        .filter(|(key, _)| *key == wanted.as_bytes())
        .nth(index)
        .map(|(_, value)| value)
}

#[cfg_attr(feature = "xen", expect(dead_code, reason = "no setting there is a number"))]
pub fn number(setting: impl Into<Key>) -> Option<u64> {
    str::from_utf8(get(setting, 0)?).ok()?.parse().ok()
}
