# Python and the system libraries that Open3D loads even without a screen. Make then installs requirements.lock.
name: nirvana
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.14
  - pip
  - libusb
  - libgl
  - libegl
  - xorg-libx11
  - libgomp
