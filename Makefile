# make            builds libqueue.so, libqueue.a, libqueue.pc and lq in target/stage, with the Lua
#                 module and the Tcl package for each interpreter that is present
# make install    installs them under PREFIX (and DESTDIR); make uninstall removes them
# make test       runs every check, after installing the Debian packages that they need (its parts:
#                 lint, and test-rust, -python, -lua, -tcl, -languages, -serve, -bridge, -machines,
#                 -jobs, -commands, -web, -postgres and -releases)
# make test-matrix
#                 builds release 0.1.0 from its commit, and tests it together with this checkout;
#                 runs the Python package's tests on the oldest and the newest Python, and those of
#                 PostgreSQL on its oldest and newest (needs micromamba); tries each way to install;
#                 kills durable Python scripts at each of their steps (test-scripts)
# make demo       checksums the files of FOLDER with several workers, and kills one midway;
#                 then kills and resumes a workflow, and retries a task
# make wheel      builds a manylinux wheel of the Python package and lq, in target/dist
# make dist       builds a tarball of lq and the libraries, in target/dist
# make bench      measures libqueue beside its peers; make figures puts the results in the manual
# make soak       runs the tests of power cuts, kills, faults and damage at length (soak-store), kills
#                 workers (soak-jobs), the leaders of a RabbitMQ cluster while messages cross it
#                 (soak-bridge), and PostgreSQL's primary under load (soak-postgres)
# make fuzz       fuzzes each parser for two minutes
# make header     rewrites include/libqueue.h from src/ffi
# make names      adds new public names to the lists that tests/releases guards

PREFIX     ?= /usr/local
BINDIR     ?= $(PREFIX)/bin
INCLUDEDIR ?= $(PREFIX)/include
LIBDIR     ?= $(PREFIX)/lib
DATADIR    ?= $(PREFIX)/share
LUADIR     ?= $(PREFIX)/lib/lua
TCLDIR     ?= $(PREFIX)/lib/tcltk
CARGO      ?= cargo
# release, debug or demo
PROFILE    ?= release
# Of the libraries. Set it to nothing to leave out stores in PostgreSQL.
FEATURES   ?= postgres
# Of lq. It needs cli.
LQ_FEATURES ?= default
# The interpreters to build for. Set one to nothing to leave it out.
LUA54      ?= $(shell command -v lua5.4)
LUAJIT     ?= $(shell command -v luajit)
# Tcl 8.6 by its name for pkg-config, which knows it if its headers are installed.
TCL        ?= $(shell pkg-config --exists 'tcl >= 8.6 tcl < 8.7' 2>/dev/null && echo tcl)

TARGET := $(or $(CARGO_TARGET_DIR),target)
STAGE  := $(TARGET)/stage$(addprefix -,$(filter-out release,$(PROFILE)))
# The oldest and the newest that libqueue is for.
PYTHONS := 3.10 3.14
POSTGRESQLS := 14 18
SONAME := libqueue.so.0
VENV   := $(TARGET)/venv
# The slowest of Python's tests.
SCRIPT_TESTS := bindings/python/tests/test_scripts.py
DEBUG_STAGE := $(abspath $(TARGET))/stage-debug
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
DIST    := libqueue-$(VERSION)-linux-$(shell uname -m)
TEST_PACKAGES := binutils faketime g++ git liblua5.4-dev lua-check lua5.4 luajit luarocks \
                 pkg-config python3-venv shellcheck strace tcl-dev util-linux valgrind vim chromium curl \
                 busybox-static cpio e2fsprogs fuse3 libmunge2 libwrap0 openssh-client qemu-system-x86 xz-utils
# Installing these would start a service, so they are unpacked.
TEST_SERVERS  := diod openssh-server uuid-runtime
# Its name has the major version that this Debian offers.
POSTGRESQL     = $(shell apt-cache depends postgresql | grep -om1 'postgresql-[0-9]*$$')
RABBITMQ      := rabbitmq-server $(addprefix erlang-,asn1 base crypto eldap inets mnesia os-mon \
                 parsetools public-key runtime-tools ssl syntax-tools tools xmerl)

# Cargo runs only if one of these has changed, so `sudo make install` after `make` does not need it.
SOURCES := Cargo.toml Cargo.lock build.rs .cargo/config.toml $(shell find src)
LUA_SOURCES := $(SOURCES) $(wildcard bindings/lua/build* bindings/lua/Cargo.toml bindings/lua/src/*)
CARGO_FLAGS := --locked --profile $(PROFILE:debug=dev)
WARNINGS    := -Wall -Wextra -Wpedantic -Wshadow $(if $(filter debug,$(PROFILE)),-Werror)
# LuaJIT looks for its modules where Lua 5.1 does.
LUA_VERSIONS := $(if $(LUA54),5.4) $(if $(LUAJIT),5.1)
# Each shell, and where under DATADIR it looks.
COMPLETIONS  := bash:bash-completion/completions/lq zsh:zsh/site-functions/_lq \
                fish:fish/vendor_completions.d/lq.fish
TCL_PACKAGE  := $(STAGE)/lib/tcltk/libqueue
SHELL_SCRIPTS = $(shell grep -rlIE '^\#!.*[/ ](ba)?sh$$' . --exclude-dir=target --exclude-dir=.git)

.PHONY: all library lq lua tcl python install uninstall demo wheel dist header clean
.PHONY: bench figures soak soak-store fuzz
.PHONY: names test-releases test-machines test-jobs test-commands test-web soak-jobs test-matrix
.PHONY: old-release test-old-release test-django $(PYTHONS:%=python-%) $(PYTHONS:%=test-python-%)
.PHONY: test-scripts
.PHONY: test-postgres $(POSTGRESQLS:%=test-postgres-%) soak-postgres
.PHONY: lint lint-rust lint-python lint-lua
.PHONY: test test-packages test-rust test-python test-lua test-tcl test-languages test-install
.PHONY: test-programs test-servers test-serve rabbitmq postgresql test-bridge soak-bridge python-testsuite
.DELETE_ON_ERROR:
# Cargo is parallel by itself, and gives both Lua modules one name.
.NOTPARALLEL:

all: library lq lua tcl

lq: $(STAGE)/bin/lq

lua: $(LUA_VERSIONS:%=$(STAGE)/lib/lua/%/libqueue.so)

tcl: $(if $(TCL),$(TCL_PACKAGE)/libtclqueue.so $(TCL_PACKAGE)/pkgIndex.tcl)
	@[ -n "$(TCL)" ] || echo "Leaving out the Tcl package, which needs Tcl 8.6's headers (tcl-dev)."

library: $(STAGE)/include/libqueue.h $(STAGE)/lib/libqueue.so $(STAGE)/lib/libqueue.a \
         $(STAGE)/lib/pkgconfig/libqueue.pc

# The library leaves out the `cli` feature. It has a target directory of its own, because cargo gives
# the files of both builds the same names. Leaving out the rlib is what lets cargo use LTO.
$(STAGE)/lib/$(SONAME): $(SOURCES)
	$(CARGO) rustc $(CARGO_FLAGS) --lib --no-default-features --features '$(FEATURES)' \
	    --crate-type cdylib,staticlib --target-dir $(TARGET)/c $(if $(filter debug,$(PROFILE)),-- -D warnings)
	install -D $(TARGET)/c/$(PROFILE)/libqueue.so $@

$(STAGE)/lib/libqueue.so: | $(STAGE)/lib/$(SONAME)
	ln -sf $(SONAME) $@

$(STAGE)/lib/libqueue.a: $(STAGE)/lib/$(SONAME) include/libqueue.h scripts/static-library
	scripts/static-library $(TARGET)/c/$(PROFILE)/libqueue.a $@

$(STAGE)/lib/pkgconfig/libqueue.pc: libqueue.pc.in Cargo.toml scripts/pkg-config-file
	mkdir -p $(@D)
	scripts/pkg-config-file '$${pcfiledir}/../..' '$${prefix}/include' '$${prefix}/lib' >$@

$(STAGE)/include/libqueue.h: include/libqueue.h
	install -D -m 644 $< $@

# The debug one is what `cargo test` builds. Without its optimisations, backlogs would take minutes.
$(STAGE)/bin/lq: $(SOURCES)
	$(CARGO) build --locked --profile $(PROFILE:debug=test) --bin lq --no-default-features \
	    --features '$(LQ_FEATURES)' --target-dir $(TARGET)
	install -D $(TARGET)/$(PROFILE)/lq $@

$(STAGE)/lib/lua/%/libqueue.so: $(LUA_SOURCES)
	CARGO="$(CARGO)" PROFILE=$(PROFILE) FEATURES="$(FEATURES)" \
	    bindings/lua/build $(if $(filter 5.4,$*),$(LUA54),$(LUAJIT)) $@

# It finds $(SONAME) through a link beside it, so it needs no ldconfig and its tree can be moved.
$(TCL_PACKAGE)/libtclqueue.so: $(wildcard bindings/tcl/*.[ch]) include/libqueue.h $(STAGE)/lib/$(SONAME)
	mkdir -p $(@D)
	ln -sf ../../$(SONAME) $(@D)
	$(CC) -std=c11 -O2 -g $(WARNINGS) $(CPPFLAGS) $(CFLAGS) -fPIC -shared \
	    -fvisibility=hidden -DUSE_TCL_STUBS -DVERSION='"$(VERSION)"' -Iinclude \
	    $$(pkg-config --cflags $(TCL)) $(filter %.c,$^) -o $@ $(LDFLAGS) -Wl,-rpath,'$$ORIGIN' \
	    $(STAGE)/lib/$(SONAME) $$(pkg-config --libs-only-L $(TCL)) -ltclstub8.6

$(TCL_PACKAGE)/pkgIndex.tcl: bindings/tcl/pkgIndex.tcl.in Cargo.toml
	sed 's/@VERSION@/$(VERSION)/' $< | install -D -m 644 /dev/stdin $@

install: all
	install -D $(STAGE)/bin/lq "$(DESTDIR)$(BINDIR)/lq"
	umask 022 && $(STAGE)/bin/lq man-pages "$(DESTDIR)$(DATADIR)/man/man1"
	for place in $(COMPLETIONS); do \
	    $(STAGE)/bin/lq completions $${place%:*} | \
	        install -D -m 644 /dev/stdin "$(DESTDIR)$(DATADIR)/$${place#*:}" || exit; \
	done
	install -D -m 644 include/libqueue.h "$(DESTDIR)$(INCLUDEDIR)/libqueue.h"
	install -D $(STAGE)/lib/$(SONAME) "$(DESTDIR)$(LIBDIR)/$(SONAME)"
	ln -sf $(SONAME) "$(DESTDIR)$(LIBDIR)/libqueue.so"
	install -m 644 $(STAGE)/lib/libqueue.a "$(DESTDIR)$(LIBDIR)/libqueue.a"
	scripts/pkg-config-file "$(PREFIX)" "$(INCLUDEDIR)" "$(LIBDIR)" | \
	    install -D -m 644 /dev/stdin "$(DESTDIR)$(LIBDIR)/pkgconfig/libqueue.pc"
	for version in $(LUA_VERSIONS); do \
	    install -D $(STAGE)/lib/lua/$$version/libqueue.so \
	        "$(DESTDIR)$(LUADIR)/$$version/libqueue.so" || exit; \
	done
ifneq ($(TCL),)
	install -D $(TCL_PACKAGE)/libtclqueue.so "$(DESTDIR)$(TCLDIR)/libqueue/libtclqueue.so"
	install -m 644 $(TCL_PACKAGE)/pkgIndex.tcl "$(DESTDIR)$(TCLDIR)/libqueue/pkgIndex.tcl"
	ln -sfr "$(DESTDIR)$(LIBDIR)/$(SONAME)" "$(DESTDIR)$(TCLDIR)/libqueue/$(SONAME)"
endif
	@[ -n "$(DESTDIR)" ] || echo "For programs to find $(SONAME), run ldconfig or set LD_LIBRARY_PATH."

uninstall:
	rm -f "$(DESTDIR)$(BINDIR)/lq" "$(DESTDIR)$(INCLUDEDIR)/libqueue.h" \
	    "$(DESTDIR)$(LIBDIR)/$(SONAME)" "$(DESTDIR)$(LIBDIR)/libqueue.so" \
	    "$(DESTDIR)$(LIBDIR)/libqueue.a" "$(DESTDIR)$(LIBDIR)/pkgconfig/libqueue.pc" \
	    "$(DESTDIR)$(LUADIR)/5.4/libqueue.so" "$(DESTDIR)$(LUADIR)/5.1/libqueue.so"
	rm -rf "$(DESTDIR)$(TCLDIR)/libqueue"
	rm -f "$(DESTDIR)$(DATADIR)"/man/man1/lq.1 "$(DESTDIR)$(DATADIR)"/man/man1/lq-*.1
	for place in $(COMPLETIONS); do rm -f "$(DESTDIR)$(DATADIR)/$${place#*:}"; done

side-by-side = printf '%s\n' '$(strip $(1))' '$(strip $(2))' | xargs -P2 -L1 $(MAKE) --keep-going

# Most parts use one core and often wait, so three run at once, the longest first. What builds another
# lq comes before test-rust, since cargo would replace the one that it runs.
test:
	$(call side-by-side, test-servers rabbitmq postgresql python-testsuite debug-library, test-programs)
	$(MAKE) debug-all python
	printf '%s\n' test-rust test-python test-web lint test-languages test-serve \
	    test-jobs test-bridge test-commands test-machines test-postgres test-releases test-lua \
	    test-tcl | xargs -P3 -L1 $(MAKE) --keep-going

test-programs:
	$(CARGO) test --locked --no-run

test-packages:
	scripts/need $(TEST_PACKAGES)

test-servers: test-packages
	scripts/unpack $(TARGET)/unpacked $(TEST_SERVERS)

postgresql:
	scripts/need libc-ares2 libevent-2.1-7 liblz4-1 libpq5 libreadline8 libsystemd0 libxml2 openssl
	scripts/unpack $(TARGET)/unpacked $(POSTGRESQL) $(subst -,-client-,$(POSTGRESQL)) pgbouncer

rabbitmq:
	scripts/need libstdc++6 libsystemd0 libtinfo6 openssl procps util-linux zlib1g
	scripts/unpack $(TARGET)/unpacked $(RABBITMQ)

# A make of its own, which sees the interpreters that have just been installed.
debug-%: test-packages
	$(MAKE) PROFILE=debug $*

$(VENV)/requirements.txt: bindings/python/tests/requirements.txt | test-packages
	python3 -m venv --clear $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	cp $< $@

# A debug build of the package, which the virtual environment imports from the checkout.
python: $(VENV)/libqueue

$(VENV)/libqueue: $(VENV)/requirements.txt $(SOURCES) $(wildcard bindings/python/*.* bindings/python/src/*)
	. $(VENV)/bin/activate && maturin develop --locked --quiet
	touch $@

python-testsuite: $(VENV)/requirements.txt
	$(VENV)/bin/python -c 'import test.test_difflib' || \
	    scripts/need "libpython$$($(VENV)/bin/python -V | grep -oE '3\.[0-9]+')-testsuite"

lint: lint-rust lint-python lint-lua
	shellcheck $(SHELL_SCRIPTS)

lint-rust: test-packages
	$(CARGO) fmt --version && $(CARGO) clippy --version || rustup component add rustfmt clippy
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings

lint-python: $(VENV)/requirements.txt
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy

lint-lua: test-packages
	luacheck --quiet .

test-rust: test-packages postgresql
	$(CARGO) test --locked --no-fail-fast

test-python: python postgresql python-testsuite debug-library
	$(VENV)/bin/python -m mypy.stubtest libqueue._native
	LQ_STAGE="$(DEBUG_STAGE)" $(VENV)/bin/pytest bindings/python/tests --ignore $(SCRIPT_TESTS)

test-scripts: python postgresql
	$(VENV)/bin/pytest $(SCRIPT_TESTS)

test-lua: debug-lua
	LUA_CPATH="$(DEBUG_STAGE)/lib/lua/5.4/?.so" lua5.4 bindings/lua/tests/run.lua
	LUA_CPATH="$(DEBUG_STAGE)/lib/lua/5.1/?.so" luajit bindings/lua/tests/run.lua

test-tcl: debug-tcl
	TCLLIBPATH="{$(DEBUG_STAGE)/lib/tcltk}" tclsh8.6 bindings/tcl/tests/all.tcl

test-languages: python debug-all test-servers postgresql
	LQ_STAGE="$(DEBUG_STAGE)" $(VENV)/bin/pytest tests/languages

test-serve: $(VENV)/requirements.txt debug-lq test-servers
	LQ_STAGE="$(DEBUG_STAGE)" $(VENV)/bin/pytest tests/serve

test-bridge: $(VENV)/requirements.txt debug-lq rabbitmq
	LQ_STAGE="$(DEBUG_STAGE)" $(VENV)/bin/pytest tests/bridge

soak-bridge: $(VENV)/requirements.txt debug-lq rabbitmq
	LQ_STAGE="$(DEBUG_STAGE)" $(VENV)/bin/pytest tests/bridge/soak.py

test-install: $(VENV)/requirements.txt debug-all
	LQ_STAGE="$(DEBUG_STAGE)" $(VENV)/bin/pytest tests/install

test-machines: python debug-lq
	LQ_STAGE="$(DEBUG_STAGE)" $(VENV)/bin/pytest tests/machines

test-jobs: python debug-lq
	LQ_STAGE="$(DEBUG_STAGE)" $(VENV)/bin/pytest tests/jobs

test-commands: python debug-lq
	LQ_STAGE="$(DEBUG_STAGE)" $(VENV)/bin/pytest tests/commands

test-web: python debug-lq
	LQ_STAGE="$(DEBUG_STAGE)" $(VENV)/bin/pytest tests/web

test-postgres: python debug-lq postgresql test-servers
	LQ_STAGE="$(DEBUG_STAGE)" $(VENV)/bin/pytest tests/postgres

soak-postgres: python debug-lq postgresql
	LQ_SEEDS=0..16 $(CARGO) test --locked --lib postgres::the_store_behaves_like_the_model
	LQ_SOAK=1 LQ_STAGE="$(DEBUG_STAGE)" $(VENV)/bin/pytest --capture=no tests/postgres/test_failover.py

soak-jobs: python debug-lq
	LQ_SOAK_RUNS=20000 LQ_STAGE="$(DEBUG_STAGE)" $(VENV)/bin/pytest --capture=no tests/jobs/test_soak.py

test-releases: python debug-all postgresql
	LQ_STAGE="$(DEBUG_STAGE)" $(VENV)/bin/pytest tests/releases

test-matrix: python debug-all postgresql test-servers
	$(call side-by-side, old-release test-install, \
	    $(PYTHONS:%=python-%) $(POSTGRESQLS:%=test-postgres-%))
	$(call side-by-side, test-old-release test-python-$(firstword $(PYTHONS)), \
	    test-python-$(lastword $(PYTHONS)) test-django test-scripts)

old-release:
	CARGO="$(CARGO)" scripts/build-release 380d8ad $(TARGET)/releases/0.1.0

test-old-release:
	CARGO="$(CARGO)" LQ_STAGE="$(DEBUG_STAGE)" $(VENV)/bin/pytest tests/matrix

$(PYTHONS:%=python-%): python-%:
	scripts/other-python $* $(TARGET)/pythons/$*

# conda-forge leaves out the standard library's own tests.
$(PYTHONS:%=test-python-%): test-python-%:
	LQ_STAGE="$(DEBUG_STAGE)" $(TARGET)/pythons/$*/bin/python -m pytest bindings/python/tests \
	    -k 'not passes_its_own_tests'

$(TARGET)/postgresqls/%/bin/postgres:
	micromamba create --yes --quiet --prefix "$(abspath $(TARGET))/postgresqls/$*" \
	    --channel conda-forge postgresql=$*

$(POSTGRESQLS:%=test-postgres-%): test-postgres-%: $(TARGET)/postgresqls/%/bin/postgres
	LQ_POSTGRES_PREFIX="$(abspath $(TARGET))/postgresqls/$*" LQ_STAGE="$(DEBUG_STAGE)" \
	    $(VENV)/bin/pytest tests/postgres tests/languages -k 'postgres and not lua and not tcl'

# django.tasks needs a newer Python than Debian's.
test-django:
	LQ_STAGE="$(DEBUG_STAGE)" $(TARGET)/pythons/$(lastword $(PYTHONS))/bin/python -m pytest tests/django

names: python debug-all
	LQ_STAGE="$(DEBUG_STAGE)" PYTHONPATH=tests/support $(VENV)/bin/python tests/releases/names.py

# FOLDER reaches the script through the environment, unexpanded, so that any name works.
demo: export DEMO_FOLDER := $(value FOLDER)
demo:
	$(MAKE) library lq PROFILE=demo FEATURES= LQ_FEATURES=cli
	@scripts/demo $(TARGET)/stage-demo "$$DEMO_FOLDER"

wheel:
	PROFILE=$(PROFILE:debug=dev) scripts/wheel $(TARGET)

# It can be unpacked anywhere, as its pkg-config file and its links are relative.
dist: all
	rm -rf $(TARGET)/dist/$(DIST)
	$(MAKE) install DESTDIR=$(TARGET)/dist PREFIX=/$(DIST)
	cp $(STAGE)/lib/pkgconfig/libqueue.pc $(TARGET)/dist/$(DIST)/lib/pkgconfig
	cp LICENSE $(TARGET)/dist/$(DIST)
	python3 scripts/notices.py >$(TARGET)/dist/$(DIST)/NOTICES
	tar -C $(TARGET)/dist --owner=0 --group=0 --remove-files -czf $(TARGET)/dist/$(DIST).tar.gz $(DIST)

bench: library lq
	benches/run

figures:
	python3 benches/publish.py $(TARGET)/tmp

soak: soak-store soak-bridge soak-jobs soak-postgres

soak-store: test-packages
	LQ_SOAK=1 $(CARGO) test --locked --test disasters -- --include-ignored --nocapture

fuzz:
	fuzz/run

header:
	LQ_WRITE_HEADER=1 $(CARGO) test --test c_library header_is_not_stale

clean:
	$(CARGO) clean
