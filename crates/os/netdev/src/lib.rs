//! The network device's driver.

#![no_std]
