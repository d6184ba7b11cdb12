%bcond_without mount

# The private libnfs must never satisfy another package's need for the real one.
%global __provides_exclude_from ^%{_libdir}/nfsrdma/
# The tests have not been run on a build with link-time optimisation.
%global _lto_cflags %{nil}

%global about %{expand:
nfsrdma speaks NFS 3 and 4.0 to 4.2 over InfiniBand, RoCE, iWARP or TCP. It
needs no kernel module and no root.}

Name:           nfsrdma
Version:        0.2.0
Release:        1%{?dist}
Summary:        NFS client over RDMA, in userspace
License:        MIT
Source0:        %{name}-%{version}.tar.gz

%if 0%{?rhel} == 9
BuildRequires:  gcc-toolset-14
%else
BuildRequires:  gcc-c++ >= 12
%endif
BuildRequires:  boost-devel >= 1.74
BuildRequires:  expected-devel
BuildRequires:  meson >= 1.0
BuildRequires:  pkgconfig(CLI11)
BuildRequires:  pkgconfig(fmt)
BuildRequires:  pkgconfig(mit-krb5-gssapi) >= 1.20
BuildRequires:  pkgconfig(libibverbs) >= 1.14.41
BuildRequires:  pkgconfig(libisal)
BuildRequires:  pkgconfig(libnfsidmap)
BuildRequires:  pkgconfig(librdmacm)
BuildRequires:  pkgconfig(libtirpc)
BuildRequires:  pkgconfig(libxxhash) >= 0.8
BuildRequires:  pkgconfig(ncursesw)
BuildRequires:  pkgconfig(nlohmann_json)
BuildRequires:  pkgconfig(openssl) >= 3.0
BuildRequires:  scdoc
BuildRequires:  systemtap-sdt-devel
BuildRequires:  utf8cpp-devel
%if %{with mount}
BuildRequires:  pkgconfig(fuse3) >= 3.10
BuildRequires:  pkgconfig(liburing) >= 2.3
Requires:       fuse3
%endif
Requires:       libnfsrdma%{?_isa} = %{version}-%{release}

%description %{about}

This package holds the programs. It also has a private stand-in for libnfs,
which only programs that are started by "nfsrdma run" load.

%package -n libnfsrdma
Summary:        NFS client over RDMA, in userspace (library)

%description -n libnfsrdma %{about}

This package holds the shared library.

%package -n libnfsrdma-devel
Summary:        NFS client over RDMA, in userspace (development files)
Requires:       libnfsrdma%{?_isa} = %{version}-%{release}

%description -n libnfsrdma-devel %{about}

This package holds the C and C++ headers, the pkg-config file, the manual
page of the API and the examples.

%prep
%autosetup

# The tests need root and QEMU, so they are no part of this build.
%build
%if 0%{?rhel} == 9
. /opt/rh/gcc-toolset-14/enable
%endif
%meson -Dmount=%{?with_mount:true}%{!?with_mount:false}
%meson_build

%install
%meson_install

%files
%doc CHANGELOG.md docs/*.md
%{_bindir}/nfsrdma
%{_bindir}/nfsrdma-stat
%{_libdir}/nfsrdma/
%{_datadir}/bash-completion/completions/nfsrdma
%{_mandir}/man[158]/*
%if %{with mount}
%{_sbindir}/*nfsrdma-fuse
%endif

%files -n libnfsrdma
%license LICENSE
%{_libdir}/libnfsrdma.so.0*

%files -n libnfsrdma-devel
%doc examples/*.c examples/*.cpp
%{_includedir}/nfsrdma/
%{_libdir}/libnfsrdma.so
%{_libdir}/pkgconfig/nfsrdma.pc
%{_mandir}/man3/*
