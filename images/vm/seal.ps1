# Takes from a Windows machine what must not be in an image of it.
$ErrorActionPreference = 'Stop'

Get-ScheduledTask -TaskName 'wheelfarm-deadline' -ErrorAction SilentlyContinue |
    Unregister-ScheduledTask -Confirm:$false
Remove-Item -Force -Path (Join-Path $env:ProgramData 'ssh/administrators_authorized_keys')

# EC2's launch agent must take the next boot for a first one.
$agent = Join-Path $env:ProgramFiles 'Amazon/EC2Launch/EC2Launch.exe'
if (Test-Path $agent) {
    & $agent reset
    exit $LASTEXITCODE
}
