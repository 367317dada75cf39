GOLANGCI_VERSION := 2.12.2
GOLANGCI := .tools/golangci-lint-$(GOLANGCI_VERSION)/golangci-lint
MODULES := ./ $(dir $(wildcard */go.mod))
PUBLISHED := ./ $(dir $(wildcard corral*/go.mod))
FUZZTIME ?= 5s
COMPAT_PACKAGES ?= .
# Most of the time of lint and test goes into compiling the Loader for each value type. These flags halve it.
OWN := github.com/corral/corral/...
QUICK_BUILD := GOFLAGS="$$(go env GOFLAGS) '-gcflags=$(OWN)=-l -dwarf=false'"
# The linter's cache holds absolute paths. Shared with a checkout that has since gone, it reports that one's generated code.
export GOLANGCI_LINT_CACHE := $(CURDIR)/.tools/lint-cache

.PHONY: test lint tidy demo soak fuzz bench size compat release-check

# Run every module's tests. Missing servers are fetched into .tools, or left out.
# Most tests wait for a server, so more of them run at once than there are cores.
# The race detector is for the published modules: it would compile the others' many dependencies again.
# Their tests count allocations, and so keep inlining.
test:
	@$(QUICK_BUILD) .ci/with-servers sh -c '\
		.ci/each-module "$(PUBLISHED)" go test -race -gcflags=$(OWN)=-dwarf=false -parallel 6 "$$@"; raced=$$?; \
		.ci/each-module "$(filter-out $(PUBLISHED),$(MODULES))" go test "$$@" && exit $$raced' - $(ARGS) ./...

lint: $(GOLANGCI)
	@.ci/each-module "$(MODULES)" go mod tidy -diff
	@$(QUICK_BUILD) .ci/each-module "$(MODULES)" go build -o /dev/null ./...
	@$(QUICK_BUILD) .ci/each-module "$(MODULES)" go vet ./...
	@$(QUICK_BUILD) .ci/each-module "$(MODULES)" "$(CURDIR)/$(GOLANGCI)" run --allow-parallel-runners ./...

# Run this after changing a go.mod: the other modules repeat the root's requirements.
tidy:
	@.ci/each-module "$(MODULES)" go mod tidy

# Install the committed HEAD as a user would, and run the README's example on it.
release-check:
	@.ci/release-check

# Replay the incident. `make demo ARGS=-h` lists the flags.
demo:
	@go run -C examples ./incident $(ARGS)

# Check the promises across processes while Redis and the database fail.
soak:
	@CORRAL_SOAK=1 CORRAL_REQUIRE_SERVERS=1 .ci/with-servers go test -C soak -p 1 -count=1 -timeout 60m -v ./... $(ARGS)

# Run each fuzz target for FUZZTIME.
fuzz:
	@set -e; for package in $$(go list ./...); do \
		tests=$$(go test -list '^Fuzz' $$package) || { echo "$$tests"; exit 1; }; \
		for target in $$(echo "$$tests" | grep '^Fuzz'); do \
			echo "fuzz $$package $$target"; \
			go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) $$package; \
		done; \
	done

bench:
	cd bench && go run . $(ARGS)

# Measure what each further type of value adds to a program's binary.
size:
	@go test -C integration -run '^$$' -bench . -benchtime 1x ./size

# Test on the newest Redis, Valkey and Oracle MySQL that conda-forge has. Needs micromamba.
compat: .tools/redis-server .tools/valkey-server .tools/mysql-server
	@set -e; export CORRAL_MYSQL_SERVER="$(CURDIR)/.tools/mysql-server/bin/mysqld"; \
	for server in redis-server valkey-server; do \
		export CORRAL_REDIS_SERVER="$(CURDIR)/.tools/$$server/bin/$$server"; \
		"$$CORRAL_REDIS_SERVER" --version; "$$CORRAL_MYSQL_SERVER" --version; \
		go test -count=1 $(ARGS) $(COMPAT_PACKAGES); \
		go test -C examples -count=1 $(ARGS) ./...; \
		go test -C corralbinlog -count=1 $(ARGS) ./...; \
	done

.tools/golangci-lint-%/golangci-lint:
	GOBIN="$(CURDIR)/$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_VERSION)

# The same version, already built, which saves minutes.
.tools/golangci-lint/bin/golangci-lint:
	@.ci/fetch-server golangci-lint $(GOLANGCI_VERSION)

.tools/%-server:
	@.ci/fetch-server $(@F)
