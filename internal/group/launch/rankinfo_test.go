package launch

import (
	"crypto/x509"
	"encoding/pem"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/ferry-xfer/ferry/internal/base/errs"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

// infoFrom takes NAME=VALUE; for each variable. The last of a name wins.
func infoFrom(settings string) (RankInfo, error) {
	env := make(map[string]string)
	for setting := range strings.SplitSeq(settings, ";") {
		name, value, _ := strings.Cut(setting, "=")
		env[name] = value
	}
	return FromEnv(func(name string) string { return env[name] })
}

const (
	underFerry    = "FERRY_RANK=1;FERRY_SIZE=2;"
	underTorchrun = "RANK=2;WORLD_SIZE=3;MASTER_ADDR=trainer;MASTER_PORT=29500;"
	underMpirun   = "OMPI_COMM_WORLD_RANK=3;OMPI_COMM_WORLD_SIZE=4;OMPI_COMM_WORLD_LOCAL_SIZE=4;"
	underSlurm    = "SLURM_PROCID=4;SLURM_NTASKS=8;SLURM_JOB_ID=9001;SLURM_JOB_NODELIST=gpu[01-04];"
)

func TestRankInfoFromEachLauncher(t *testing.T) {
	for _, c := range []struct {
		settings     string
		rank, size   int
		root, secret string
	}{
		{"FERRY_RANK=0;FERRY_SIZE=1", 0, 1, "", ""},
		{"FERRY_RANK= 08\r;FERRY_SIZE=10 ;FERRY_ROOT= head:7\r;FERRY_SECRET=\r", 8, 10, "head:7", ""},
		{underSlurm + underMpirun + underTorchrun + underFerry, 1, 2, "", ""},
		{underSlurm + underMpirun + underTorchrun, 2, 3, "trainer:29501", ""},
		{underSlurm + underMpirun, 3, 4, "", ""},
		{underSlurm, 4, 8, "gpu01:20061", ""},
		{underSlurm + "WORLD_SIZE=99;FERRY_RANK= ", 4, 8, "gpu01:20061", ""},
		{underSlurm + "SLURM_STEP_NUM_TASKS=5;SLURM_STEP_ID=2;SLURM_STEP_NODELIST=gpu[03-04]", 4, 5, "gpu03:20063", ""},
		{underSlurm + "SLURM_STEP_NODELIST=rack[2-3]-gpu[07,09],login", 4, 8, "rack2-gpu07:20061", ""},
		{underSlurm + "SLURM_STEP_NODELIST=login,gpu[1-2]", 4, 8, "login:20061", ""},
		{underSlurm + "SLURM_JOB_ID=", 4, 8, "", ""},
		{underTorchrun + "MASTER_ADDR=::1", 2, 3, "[::1]:29501", ""},
		{underTorchrun + "MASTER_ADDR=[::1]\r", 2, 3, "[::1]:29501", ""},
		{"RANK=2;WORLD_SIZE=3", 2, 3, "", ""},
		{underTorchrun + "MASTER_PORT=bad;FERRY_ROOT=/run/root;FERRY_SECRET= as is ", 2, 3, "/run/root", " as is "},
	} {
		p, err := infoFrom(c.settings)
		if err != nil || p.Rank != c.rank || p.Size != c.size || p.Root != c.root || string(p.Secret) != c.secret {
			t.Errorf("%q gave %+v, %v", c.settings, p, err)
		}
		if (p.NoRoot != nil) != (c.size > 1 && c.root == "") || (p.NoSecret != nil) != (c.size > 1 && c.secret == "") {
			t.Errorf("%q gave %v and %v", c.settings, p.NoRoot, p.NoSecret)
		}
	}
}

func TestABadVariableIsNamed(t *testing.T) {
	for kind, cases := range map[error]map[string]string{
		errs.ErrNotFound: {
			"":                            "none of FERRY_RANK, RANK, OMPI_COMM_WORLD_RANK, SLURM_PROCID is set",
			"FERRY_RANK=0":                `FERRY_RANK="0" needs FERRY_SIZE`,
			underSlurm + "FERRY_SIZE=2":   `FERRY_SIZE="2" needs FERRY_RANK`,
			"WORLD_SIZE=2":                `WORLD_SIZE="2" needs RANK`,
			underSlurm + "SLURM_PROCID=0": "put srun in front",
			underSlurm + "SLURM_PROCID=0;SLURM_STEP_ID=4294967290": "put srun in front",
			"SLURM_PROCID=0":               "needs SLURM_STEP_NUM_TASKS or SLURM_NTASKS",
			underTorchrun + "MASTER_PORT=": `MASTER_ADDR="trainer" needs MASTER_PORT`,
			underTorchrun + "MASTER_ADDR=": `MASTER_PORT="29500" needs MASTER_ADDR`,
		},
		errs.ErrRange: {
			underFerry + "FERRY_RANK=2":                   `FERRY_RANK="2" is not less than FERRY_SIZE="2"`,
			underFerry + "FERRY_RANK=-1":                  `FERRY_RANK="-1"`,
			underFerry + "FERRY_SIZE=0":                   `FERRY_SIZE="0"`,
			underFerry + "FERRY_SIZE=\x1b[2J":             `FERRY_SIZE="\x1b[2J"`,
			underFerry + "FERRY_ROOT=head:x":              `FERRY_ROOT="head:x"`,
			underFerry + "FERRY_ROOT=head:0":              `FERRY_ROOT="head:0"`,
			underTorchrun + "MASTER_PORT=65535":           `MASTER_PORT="65535"`,
			underTorchrun + "MASTER_ADDR=head:1":          `MASTER_ADDR="head:1"`,
			underMpirun + "OMPI_COMM_WORLD_LOCAL_SIZE=no": `OMPI_COMM_WORLD_LOCAL_SIZE="no"`,
			underSlurm + "SLURM_JOB_NODELIST=gpu[01-":     `SLURM_JOB_NODELIST="gpu[01-"`,
			underSlurm + "SLURM_JOB_ID=12_3":              `SLURM_JOB_ID="12_3"`,
			underSlurm + "SLURM_STEP_ID=first":            `SLURM_STEP_ID="first"`,
		},
	} {
		for settings, phrase := range cases {
			err := ErrOf(infoFrom(settings))
			WantError(t, err, kind, phrase)
			WantPlainText(t, err)
		}
	}
}

// mpirunJob makes a job's directory as mpirun does.
func mpirunJob(t *testing.T, name string) (dir, settings string) {
	dir = filepath.Join(ShortTempDir(t), name)
	Check(t, os.Mkdir(dir, 0o700))
	return dir, underMpirun + "OMPI_FILE_LOCATION=" + dir + "/3;"
}

func TestMpirunOnOneHostNeedsNoSetting(t *testing.T) {
	dir, settings := mpirunJob(t, "1")
	var ranks sync.WaitGroup
	infos := make([]RankInfo, 8)
	for i := range infos {
		ranks.Go(func() { infos[i] = Must(infoFrom(settings)) })
	}
	ranks.Wait()
	for _, p := range infos {
		if filepath.Dir(p.Root) != dir || len(p.Secret) < 26 {
			t.Fatalf("got %+v", p)
		}
		WantBytes(t, p.Secret, infos[0].Secret)
	}
	if _, other := mpirunJob(t, "1"); string(Must(infoFrom(other)).Secret) == string(infos[0].Secret) {
		t.Fatal("two jobs have one secret")
	}
}

func TestMpirunOffersNothingUnsafe(t *testing.T) {
	wantNothing := func(settings string) {
		t.Helper()
		p := Must(infoFrom(settings))
		WantError(t, p.NoRoot, errs.ErrNotFound, "mpirun", RootVariable)
		WantError(t, p.NoSecret, errs.ErrDenied, "mpirun", SecretVariable)
	}
	dir, settings := mpirunJob(t, "1")
	wantNothing(settings + "OMPI_COMM_WORLD_LOCAL_SIZE=2")
	wantNothing(settings + "OMPI_FILE_LOCATION=" + dir + "/absent/3")
	Check(t, os.Chmod(dir, 0o750))
	wantNothing(settings)
	Check(t, os.Chmod(dir, 0o700))
	Check(t, os.Chmod(filepath.Dir(dir), 0o777))
	wantNothing(settings)

	_, settings = mpirunJob(t, strings.Repeat("long", 25))
	WantError(t, Must(infoFrom(settings)).NoRoot, errs.ErrNotFound, RootVariable)
}

func TestRanksThatMeetOverTCPTakeTheCertificates(t *testing.T) {
	want := Certified(1)
	file := func(kind string, der []byte) string {
		return TempFile(t, "file.pem", pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	chain := want.Certificates[0]
	good := map[string]string{
		RankVariable: "0", SizeVariable: "2", RootVariable: "gpu01:7400",
		TLSCAVariable:   file("CERTIFICATE", chain.Certificate[1]),
		TLSCertVariable: file("CERTIFICATE", chain.Certificate[0]),
		TLSKeyVariable:  file("PRIVATE KEY", Must(x509.MarshalPKCS8PrivateKey(chain.PrivateKey))),
	}
	with := func(name, value string) (RankInfo, error) {
		env := maps.Clone(good)
		env[name] = value
		return FromEnv(func(name string) string { return env[name] })
	}
	got := Must(with(RankVariable, "1")).TLS
	WantBytes(t, got.Certificates[0].Certificate[0], chain.Certificate[0])
	if !got.RootCAs.Equal(want.RootCAs) {
		t.Error("the authority is another")
	}
	if Must(with(RootVariable, "/run/root")).TLS != nil {
		t.Error("ranks of one host need certificates")
	}
	WantError(t, ErrOf(with(TLSKeyVariable, "")), nil, "needs "+TLSKeyVariable)
	WantError(t, ErrOf(with(TLSCAVariable, good[TLSKeyVariable])), nil, "no PEM certificate")
	WantError(t, ErrOf(with(TLSKeyVariable, good[TLSCAVariable])), nil, TLSKeyVariable, "private key")
	tooFar := TempFile(t, "long.pem", append(Filled('\n', 4<<20), Must(os.ReadFile(good[TLSCAVariable]))...))
	WantError(t, ErrOf(with(TLSCAVariable, tooFar)), nil, TLSCAVariable, "no PEM certificate")
	_, err := with(TLSKeyVariable, "-----BEGIN private")
	WantError(t, err, nil, "no such file")
	if strings.Contains(err.Error(), "private") {
		t.Errorf("%q quotes the key", err)
	}
}
