package launch

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/ferry-xfer/ferry/internal/base/socketdir"
)

const mpiSizeVariable = "OMPI_COMM_WORLD_SIZE"

var mpirun = launcher{
	name: "mpirun", rank: "OMPI_COMM_WORLD_RANK", sizes: []string{mpiSizeVariable}, root: mpirunRoot, secret: mpirunSecret,
}

func mpirunRoot(env environment) (string, error) {
	dir, err := mpirunDirectory(env)
	if root := filepath.Join(dir, "ferry-root"); dir != "" && len(root) <= socketdir.MaxPath {
		return root, nil
	}
	return "", err
}

// mpirunSecret has the ranks make their own, since Open MPI 5 hands them nothing random.
func mpirunSecret(env environment) ([]byte, error) {
	dir, err := mpirunDirectory(env)
	if dir == "" {
		return nil, err
	}
	secret, err := agreeOnSecret(filepath.Join(dir, "ferry-secret"))
	if err != nil {
		return nil, fmt.Errorf("cannot share a secret in mpirun's directory, so set %s: %w", SecretVariable, err)
	}
	return secret, nil
}

// mpirunDirectory is the one that mpirun makes for a job and removes after it. It is "" unless every rank is
// on this host, and no other user can enter the directory or put another in its place.
func mpirunDirectory(env environment) (string, error) {
	const localSizeVariable = "OMPI_COMM_WORLD_LOCAL_SIZE"
	if env.get(localSizeVariable) == "" {
		return "", nil
	}
	localSize, err := env.number(localSizeVariable, 1)
	if err != nil {
		return "", err
	}
	size, _ := env.number(mpiSizeVariable, 1) // checked before
	dir := filepath.Dir(env.get("OMPI_FILE_LOCATION"))
	if localSize != size || !filepath.IsAbs(dir) || !isOurs(dir, 0o077) || !isOurs(filepath.Dir(dir), 0o022) {
		return "", nil
	}
	return dir, nil
}

func isOurs(dir string, forbidden fs.FileMode) bool {
	info, err := os.Lstat(dir)
	return err == nil && info.IsDir() && info.Mode()&forbidden == 0 && int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid()
}

// agreeOnSecret returns what the first caller proposed. A link appears whole, and never replaces another.
func agreeOnSecret(path string) ([]byte, error) {
	proposal := path + "-" + rand.Text()
	defer os.Remove(proposal) //nolint:errcheck // it goes with the directory
	if err := os.WriteFile(proposal, []byte(rand.Text()), 0o600); err != nil {
		return nil, err
	}
	if err := os.Link(proposal, path); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return os.ReadFile(path)
}
