"""The whole run is one compiled loop on the device."""
