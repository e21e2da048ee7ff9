<?xml version="1.0" encoding="UTF-8"?>
<!-- For hwloc: a cpuset allows only the first of two sockets. The second has a GPU whose memory is a
     NUMA node, and an NVSwitch. A further GPU is equally near to both sockets. -->
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x3" complete_cpuset="0x3" allowed_cpuset="0x1" nodeset="0x7" complete_nodeset="0x7" allowed_nodeset="0x1">
    <object type="Package" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1">
      <object type="NUMANode" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
    </object>
    <object type="Package" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x6" complete_nodeset="0x6">
      <object type="NUMANode" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="NUMANode" os_index="2" subtype="GPUMemory" cpuset="0x2" complete_cpuset="0x2" nodeset="0x4" complete_nodeset="0x4"/>
      <object type="PU" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x6" complete_nodeset="0x6"/>
      <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0009:[00-02]">
        <object type="PCIDev" pci_busid="0009:01:00.0" pci_type="0302 [10de:2342] [0000:0000] 00"/>
        <object type="PCIDev" pci_busid="0009:02:00.0" pci_type="0680 [10de:22a3] [0000:0000] 00"/>
      </object>
    </object>
    <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="000a:[00-01]">
      <object type="PCIDev" pci_busid="000a:01:00.0" pci_type="0302 [10de:2342] [0000:0000] 00"/>
    </object>
  </object>
</topology>
