<?xml version="1.0" encoding="UTF-8"?>
<!-- For hwloc: two GPUs and a NIC with one active port below a PCIe switch, and a VGA chip. -->
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x1" complete_cpuset="0x1" allowed_cpuset="0x1" nodeset="0x2" complete_nodeset="0x2" allowed_nodeset="0x2">
    <object type="NUMANode" os_index="1" cpuset="0x1" complete_cpuset="0x1" nodeset="0x2" complete_nodeset="0x2"/>
    <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x2" complete_nodeset="0x2"/>
    <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[00-05]">
      <object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[01-05]" pci_busid="0000:00:01.0" pci_type="0604 [8086:0001] [0000:0000] 00">
        <object type="PCIDev" pci_busid="0000:03:00.0" pci_type="0302 [10de:2330] [0000:0000] 00"/>
        <object type="PCIDev" pci_busid="0000:04:00.0" pci_type="0302 [10de:2330] [0000:0000] 00"/>
        <object type="PCIDev" pci_busid="0000:05:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00">
          <object type="OSDev" name="mlx5_0" osdev_type="3">
            <info name="Port1State" value="1"/>
            <info name="Port2State" value="4"/>
          </object>
        </object>
      </object>
      <object type="PCIDev" pci_busid="0000:00:02.0" pci_type="0300 [1a03:2000] [0000:0000] 00"/>
    </object>
  </object>
</topology>
