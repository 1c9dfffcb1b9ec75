<!-- Where there is no KVM, change the type to "qemu", the CPU's mode to "maximum", and the CPUs to
     <vcpu current="1">2</vcpu>, which keeps the emulator's memory barriers. -->
<domain type="kvm" xmlns:qemu="http://libvirt.org/schemas/domain/qemu/1.0">
  <name>{name}</name>
  <memory unit="KiB">{memory_kibibytes}</memory>
  <vcpu>1</vcpu>
  <os>
    <type arch="x86_64" machine="q35">hvm</type>
    <kernel>{image}</kernel>
    <initrd>{settings}</initrd>
  </os>
  <features><acpi/></features>
  <cpu mode="host-passthrough"/>
  <clock offset="utc"><timer name="hpet" present="yes"/></clock>
  <on_reboot>destroy</on_reboot>
  <!-- The monitor looks for devices on the first PCI bus only. -->
  <devices>
    <serial type="pty"/>
    <rng model="virtio-non-transitional">
      <backend model="random">/dev/urandom</backend>
      <address type="pci" bus="0" slot="2"/>
    </rng>
{network}    <controller type="usb" model="none"/>
    <memballoon model="none"/>
  </devices>
  <!-- With this the domain ends when the application does. -->
  <qemu:commandline>
    <qemu:arg value="-device"/>
    <qemu:arg value="isa-debug-exit,iobase={exit_port:#x},iosize=4"/>
  </qemu:commandline>
</domain>
