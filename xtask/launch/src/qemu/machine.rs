//! The virtual machine, and the command line that asks QEMU for it.
//!
//! Files and streams are named by descriptor, so no text of the user's is ever parsed by QEMU.

use std::net::Ipv4Addr;
use std::os::fd::RawFd;

use abi::boot::{EXIT_PORT, STDIO_PORT};
use abi::layout::{MAX_VMS, QUEUE_DEPTH};

use super::needs::Needs;
use crate::network::{Forward, Subnet, ethernet_address};
use crate::options::Accelerator;

/// A minimal firmware that ships with QEMU, and starts a PVH image much sooner than SeaBIOS.
const FIRMWARE: &str = "qboot.rom";
/// The smallest receive queue that QEMU accepts.
const MIN_RECEIVE_QUEUE: usize = 256;
/// Folders' devices fill the functions of the slots from here on, clear of those that QEMU assigns.
const FIRST_SHARE_SLOT: usize = 0x10;
/// Links take the slots just below those.
const FIRST_LINK_SLOT: usize = FIRST_SHARE_SLOT - MAX_VMS;
const FUNCTIONS_PER_SLOT: usize = 8;

pub(crate) struct Machine {
    /// Shows on the command line, and means nothing to the guest.
    pub name: String,
    pub accelerator: Accelerator,
    /// Replaces the accelerator's usual model.
    pub cpu: Option<String>,
    pub memory_bytes: u64,
    pub needs: Needs,
    pub image: RawFd,
    pub settings: RawFd,
    /// Connected sockets for COM1, COM2 and the virtio console.
    pub diagnostics: RawFd,
    pub report: RawFd,
    pub stdio: Option<RawFd>,
    /// A connected socket for a second virtio console, which the monitor opens for a checkpoint.
    pub checkpoints: Option<RawFd>,
    pub network: Option<Backend>,
    pub shares: Vec<Share>,
    /// For each other VM in order, a socket that leads to an ivshmem server.
    pub links: Vec<RawFd>,
    /// A listening socket.
    pub debugger: Option<RawFd>,
    /// The CPU waits until a debugger lets it go.
    pub is_held: bool,
}

/// A host folder that QEMU serves over 9P.
pub(crate) struct Share {
    pub directory: RawFd,
    pub writable: bool,
}

/// What the guest's network card is plugged into.
pub(crate) enum Backend {
    Tap(RawFd),
    User { subnet: Subnet, forwards: Vec<Forward> },
}

impl Machine {
    pub(crate) fn arguments(&self) -> Vec<String> {
        let mut line = ["-nodefaults", "-no-user-config", "-no-reboot"].map(String::from).to_vec();
        line.extend(self.is_held.then(|| "-S".into()));
        let mut add = |flag: &str, value: &str| line.extend([flag.into(), value.into()]);

        let (accelerator, cpu, cpus) = match self.accelerator {
            Accelerator::Kvm => ("kvm", "host", "1"),
            // Unless there could be a second CPU, TCG compiles a locked instruction to plain ones.
            // Devices and other VMs run in parallel all the same, and a ring would lose its wake-up.
            Accelerator::Tcg => ("tcg", "max", "1,maxcpus=2"),
        };
        add("-name", &self.name.replace(',', ",,"));
        add("-M", "q35,sata=off,smbus=off");
        if self.needs.iommu {
            add("-M", "smm=off");
            // It comes before the devices that it governs. Remapping would stop no interrupt, as
            // QEMU lets those in compatibility format through.
            add("-device", "intel-iommu,intremap=off");
        }
        if self.needs.safe_ports {
            // The A20 gate goes with the keyboard controller.
            add("-M", "usb=off,vmport=off,i8042=off,pic=off,pit=off");
            // Each of these writes physical memory on a port's word.
            add("-global", "fw_cfg_io.dma_enabled=off");
            add("-global", "apic-common.vapic=off");
            // Connected to nothing. The monitor lays its ports over fw_cfg's.
            add("-device", "pci-serial");
        }
        // Without the second, a device bypasses the IOMMU.
        let virtio = match self.needs.iommu {
            true => "disable-legacy=on,iommu_platform=on",
            false => "disable-legacy=on",
        };
        add("-accel", accelerator);
        add("-cpu", self.cpu.as_deref().unwrap_or(cpu));
        add("-smp", cpus);
        add("-m", &format!("{}K", self.memory_bytes.div_ceil(1 << 10)));
        add("-display", "none");
        add("-bios", FIRMWARE);
        add("-kernel", &format!("/proc/self/fd/{}", self.image));
        add("-initrd", &format!("/proc/self/fd/{}", self.settings));
        add("-device", &format!("isa-debug-exit,iobase={EXIT_PORT:#x},iosize=4"));

        for (name, socket) in [("diagnostics", self.diagnostics), ("report", self.report)] {
            add("-chardev", &format!("socket,id={name},fd={socket}"));
            add("-serial", &format!("chardev:{name}"));
        }
        for (name, socket) in [("stdio", self.stdio), ("checkpoints", self.checkpoints)] {
            let (Some(socket), ports) = (socket, STDIO_PORT + 1) else { continue };
            add("-chardev", &format!("socket,id={name},fd={socket}"));
            // The guest waits for each message, so it is served at once and not by another thread.
            add(
                "-device",
                &format!("virtio-serial-pci,id={name},{virtio},max_ports={ports},ioeventfd=off"),
            );
            add("-device", &format!("virtserialport,bus={name}.0,chardev={name},nr={STDIO_PORT}"));
        }
        add("-device", &format!("virtio-rng-pci,{virtio}"));

        if let Some(backend) = &self.network {
            let mac = ethernet_address();
            let queue = QUEUE_DEPTH.max(MIN_RECEIVE_QUEUE);
            add("-netdev", &backend.option());
            add(
                "-device",
                &format!(
                    "virtio-net-pci,{virtio},netdev=net,romfile=,mac={mac},rx_queue_size={queue}"
                ),
            );
        }
        for (number, Share { directory, writable }) in self.shares.iter().enumerate() {
            let read_only = if *writable { "off" } else { "on" };
            // `none` keeps plain files with real modes. `remap` tells apart the files of two file
            // systems that have one inode number, which the guest would take for one file.
            add(
                "-fsdev",
                &format!(
                    "local,id=folder{number},path=/proc/self/fd/{directory},security_model=none,multidevs=remap,readonly={read_only}"
                ),
            );
            let (slot, function) =
                (FIRST_SHARE_SLOT + number / FUNCTIONS_PER_SLOT, number % FUNCTIONS_PER_SLOT);
            add(
                "-device",
                &format!(
                    "virtio-9p-pci,{virtio},fsdev=folder{number},mount_tag=folder{number},addr={slot:x}.{function},multifunction=on"
                ),
            );
        }
        for (slot, socket) in (FIRST_LINK_SLOT..).zip(&self.links) {
            add("-chardev", &format!("socket,id=link{slot},fd={socket}"));
            add("-device", &format!("ivshmem-doorbell,chardev=link{slot},vectors=1,addr={slot:x}"));
        }
        if let Some(listener) = self.debugger {
            add("-chardev", &format!("socket,id=gdb,fd={listener},server=on,wait=off,nodelay=on"));
            add("-gdb", "chardev:gdb");
        }
        line
    }
}

impl Backend {
    pub(crate) fn option(&self) -> String {
        match self {
            Self::Tap(tap) => format!("tap,id=net,fd={tap}"),
            Self::User { subnet, forwards } => {
                let Subnet { guest, host, prefix } = subnet;
                let (base, local) = (subnet.base(), Ipv4Addr::LOCALHOST);
                let forwards = forwards.iter().map(|each| {
                    format!(",hostfwd=tcp:{local}:{}-{guest}:{}", each.host, each.guest)
                });
                format!(
                    "user,id=net,restrict=on,ipv6=off,net={base}/{prefix},host={host},dhcpstart={guest}{}",
                    forwards.collect::<String>()
                )
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine() -> Machine {
        Machine {
            name: "test".into(),
            accelerator: Accelerator::Tcg,
            cpu: None,
            memory_bytes: 64 << 20,
            needs: Needs::default(),
            image: 3,
            settings: 4,
            diagnostics: 5,
            report: 6,
            stdio: Some(7),
            checkpoints: None,
            network: None,
            shares: Vec::new(),
            links: Vec::new(),
            debugger: None,
            is_held: false,
        }
    }

    fn values(machine: &Machine, flag: &str) -> Vec<String> {
        let line = machine.arguments();
        line.windows(2).filter(|pair| pair[0] == flag).map(|pair| pair[1].clone()).collect()
    }

    #[test]
    fn the_cpu_follows_the_accelerator_unless_it_is_named() {
        assert_eq!(values(&machine(), "-cpu"), ["max"]);
        let kvm = Machine { accelerator: Accelerator::Kvm, ..machine() };
        assert_eq!(values(&kvm, "-cpu"), ["host"]);
        assert_eq!(values(&Machine { cpu: Some("max,-pku".into()), ..kvm }, "-cpu"), ["max,-pku"]);
    }

    #[test]
    fn an_emulated_cpu_keeps_its_memory_barriers() {
        assert_eq!(values(&machine(), "-smp"), ["1,maxcpus=2"]);
    }

    #[test]
    fn every_virtio_device_is_behind_the_iommu_if_there_is_one() {
        for iommu in [false, true] {
            let machine = Machine {
                needs: Needs { iommu, safe_ports: false },
                checkpoints: Some(8),
                network: Some(Backend::Tap(9)),
                shares: vec![Share { directory: 10, writable: true }],
                ..machine()
            };
            let devices = values(&machine, "-device");
            assert_eq!(devices[0].starts_with("intel-iommu"), iommu);
            let virtio = devices.iter().filter(|it| it.starts_with("virtio-"));
            let translated = virtio.map(|it| it.contains(",iommu_platform=on"));
            assert_eq!(Vec::from_iter(translated), [iommu; 5]);
        }
    }

    #[test]
    fn qemu_itself_keeps_a_folder_read_only() {
        let shares = [false, true].map(|writable| Share { directory: 8, writable }).into();
        let options = values(&Machine { shares, ..machine() }, "-fsdev");
        assert!(options[0].ends_with(",readonly=on"), "{options:?}");
        assert!(options[1].ends_with(",readonly=off"), "{options:?}");
    }

    #[test]
    fn user_mode_networking_is_closed_but_for_its_forwards() {
        assert!(values(&machine(), "-netdev").is_empty());
        let forwards = vec![Forward { host: 40000, guest: 80 }];
        let network = Some(Backend::User { subnet: Subnet::DEFAULT, forwards });
        let option = values(&Machine { network, ..machine() }, "-netdev").concat();
        assert!(option.contains(",restrict=on,"), "{option}");
        assert!(option.ends_with(",hostfwd=tcp:127.0.0.1:40000-10.0.2.15:80"), "{option}");
    }
}
