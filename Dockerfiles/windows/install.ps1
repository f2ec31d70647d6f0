# Install the toolchain that image.json describes, in a container or on a VM. Run it as an administrator.
# It has to work in Windows PowerShell 5.1, which reads this file as ASCII.
$ErrorActionPreference = 'Stop'
$ProgressPreference = 'SilentlyContinue'
Set-StrictMode -Version 1

function Get-Download($Download, $Folder) {
    $file = Join-Path $Folder $Download.file
    for ($try = 1; ; $try++) {
        try {
            (New-Object Net.WebClient).DownloadFile($Download.url, $file)
            break
        } catch {
            if ($try -eq 3) { throw "could not download $($Download.url): $($_.Exception.GetBaseException().Message)" }
            Start-Sleep -Seconds $try
        }
    }
    $found = (Get-FileHash -Algorithm SHA256 -LiteralPath $file).Hash.ToLower()
    if ($found -ne $Download.sha256) {
        throw "$($Download.url) has the sha256 $found, not $($Download.sha256). Find out why before you lock the image again."
    }
    $file
}

# The call operator would not wait for an installer that has windows, and would quote its arguments anew.
function Invoke-Program($Program, $Arguments) {
    $start = New-Object Diagnostics.ProcessStartInfo $Program, $Arguments
    $start.UseShellExecute = $false
    $process = [Diagnostics.Process]::Start($start)
    $process.WaitForExit()
    $process.ExitCode
}

function Assert-Success($Code) {
    # 3010 means that all went well and a restart is due, which the first start of the image is.
    if ($Code -ne 0 -and $Code -ne 3010) { throw "the installer ended with exit code $Code" }
}

function Copy-Tree($From, $To) {
    New-Item -ItemType Directory -Force -Path $To | Out-Null
    foreach ($item in Get-ChildItem -Force -LiteralPath $From) {
        $target = Join-Path $To $item.Name
        if ($item.PSIsContainer) { Copy-Tree $item.FullName $target }
        else { Copy-Item -Force -LiteralPath $item.FullName -Destination $target }
    }
}

function Install-Step($Step, $Folder) {
    $file = if ($Step.download) { Get-Download $Step.download $Folder } else { '' }
    if ($Step.program) {
        $arguments = $Step.arguments.Replace('{file}', $file).Replace('{here}', $PSScriptRoot)
        Assert-Success (Invoke-Program $Step.program.Replace('{file}', $file) $arguments)
    }
    if ($Step.unzip_to) {
        $unpacked = Join-Path $Folder 'unpacked'
        [IO.Compression.ZipFile]::ExtractToDirectory($file, $unpacked)
        $top = @(Get-ChildItem -Force -LiteralPath $unpacked)
        if ($top.Count -eq 1 -and $top[0].PSIsContainer) { $unpacked = $top[0].FullName }
        Copy-Tree $unpacked $Step.unzip_to
    }
    if ($Step.copy_to) {
        $source = if ($Step.copy_from) { $Step.copy_from } else { $file }
        New-Item -ItemType Directory -Force -Path (Split-Path $Step.copy_to) | Out-Null
        Copy-Item -Force -LiteralPath $source -Destination $Step.copy_to
    }
    # Installers have been known to report success after doing nothing.
    if ($Step.creates -and -not (Test-Path -LiteralPath $Step.creates)) { throw "$($Step.creates) is missing afterwards" }
}

$name = 'image.json'
try {
    $image = Get-Content -Raw -LiteralPath (Join-Path $PSScriptRoot $name) | ConvertFrom-Json
    Add-Type -AssemblyName System.IO.Compression.FileSystem
    [Net.ServicePointManager]::SecurityProtocol = [Net.SecurityProtocolType]::Tls12
    $env:PATH = $env:PATH + [IO.Path]::PathSeparator + $image.env.PATH
    foreach ($step in $image.steps) {
        $name = $step.name
        # Installers refuse to run twice, as they would after a failure or for a second image.
        if ($step.mark -and (Test-Path -LiteralPath $step.mark)) { continue }
        Write-Output "Installing $name"
        $folder = Join-Path ([IO.Path]::GetTempPath()) ([IO.Path]::GetRandomFileName())
        New-Item -ItemType Directory -Path $folder | Out-Null
        try { Install-Step $step $folder }
        finally { Remove-Item -Recurse -Force -ErrorAction SilentlyContinue -LiteralPath $folder }
        if ($step.mark) { New-Item -ItemType File -Force -Path $step.mark | Out-Null }
    }
    # Jobs take their environment from the lock. This is for people who log in.
    $name = 'the environment'
    foreach ($variable in $image.env.PSObject.Properties) {
        $value = $variable.Value
        if ($variable.Name -eq 'PATH') { $value += ';' + [Environment]::GetEnvironmentVariable('PATH', 'Machine') }
        [Environment]::SetEnvironmentVariable($variable.Name, $value, 'Machine')
    }
    Write-Output "Installed the image $($image.identity)"
} catch {
    Write-Output "Failed at ${name}: $($_.Exception.Message)"
    exit 1
}
