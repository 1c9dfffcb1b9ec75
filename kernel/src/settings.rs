//! The values that the launcher gave this run.

use abi::boot::{Setting, records};
use spin::Once;

static SETTINGS: Once<&'static [u8]> = Once::new();

/// Makes the settings available. A platform may call it before [`crate::start`] does.
pub fn keep(settings: &'static [u8]) {
    SETTINGS.call_once(|| settings);
}

/// The `index`th value of a setting.
pub fn get(setting: Setting, index: usize) -> Option<&'static [u8]> {
    records(SETTINGS.get()?)
        .filter(|(key, _)| *key == setting.key().as_bytes())
        .nth(index)
        .map(|(_, value)| value)
}

#[cfg_attr(feature = "xen", expect(dead_code, reason = "no setting there is a number"))]
pub fn number(setting: Setting) -> Option<u64> {
    str::from_utf8(get(setting, 0)?).ok()?.parse().ok()
}
