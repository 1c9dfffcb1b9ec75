//! The Gregorian calendar.

/// Months and days count from 1. An earlier year is taken for 1970.
pub fn days_since_1970(year: u64, month: u64, day: u64) -> u64 {
    const MONTH_DAYS: [u64; 12] = [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    let leap_days_through = |year: u64| year / 4 - year / 100 + year / 400;
    let year = year.max(1970);
    let last_february = if month > 2 { year } else { year - 1 };
    let whole_months: u64 = MONTH_DAYS.iter().take(month.saturating_sub(1) as usize).sum();
    (year - 1970) * 365 + leap_days_through(last_february) - leap_days_through(1969)
        + whole_months
        + day.saturating_sub(1)
}

#[cfg(test)]
mod tests {
    use super::days_since_1970;

    #[test]
    fn leap_days_follow_the_gregorian_rules() {
        assert_eq!(days_since_1970(1970, 1, 1), 0);
        assert_eq!(days_since_1970(2000, 2, 29), 11_016);
        assert_eq!(days_since_1970(2000, 3, 1), 11_017);
        assert_eq!(days_since_1970(2038, 1, 19), 24_855);
        assert_eq!(days_since_1970(2100, 3, 1), days_since_1970(2100, 2, 28) + 1);
    }
}
