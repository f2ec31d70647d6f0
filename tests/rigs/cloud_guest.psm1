# What the scripts in images/vm need of Windows. Some calls are written to the file `calls`.
$global:services = @()

function global:Note { Add-Content -Path "/run/machine/calls" -Value ($args -join ' ') }

foreach ($name in 'Stop-Service', 'Set-Service', 'New-LocalUser', 'Add-LocalGroupMember', 'New-NetFirewallRule') {
    Set-Item "function:global:$name" ([scriptblock]::Create("Note $name @args"))
}
function global:Get-LocalUser {}
function global:Get-NetFirewallRule {}
function global:Get-Service($Name) { $global:services -eq $Name }
function global:Add-WindowsCapability([switch] $Online, $Name) {
    if ($Name -eq 'OpenSSH.Server~~~~0.0.1.0') { $global:services += 'sshd' }
}
function global:Start-Service($Name) {
    if ($global:services -notcontains $Name) { throw "There is no service $Name." }
    $public = "$env:ProgramData/ssh/ssh_host_ed25519_key.pub"
    if (-not (Test-Path $public)) { Copy-Item /run/machine/host_key.pub $public }
}
function global:icacls.exe { Note icacls @args; $global:LASTEXITCODE = 0 }
function global:Stop-Computer { New-Item /run/machine/off | Out-Null }

function global:New-ScheduledTaskAction($Execute, $Argument) { "$Execute $Argument" }
function global:New-ScheduledTaskTrigger([switch] $Once, [datetime] $At) { ([DateTimeOffset] $At).ToUnixTimeSeconds() }
function global:New-ScheduledTaskSettingsSet {}
function Get-ScheduledTask($TaskName) { if (Test-Path /run/machine/timers) { $TaskName } }
function Unregister-ScheduledTask([switch] $Confirm) { process { Clear-Content /run/machine/timers } }
function global:Register-ScheduledTask($TaskName, $Action, $Trigger, $Settings, $User, [switch] $Force) {
    if ($Action -like 'shutdown.exe /s *') { Add-Content /run/machine/timers "$Trigger systemctl poweroff" }
    chmod a+w /run/machine/timers
}

# The serial port is the console. Like a launch agent, something holds it at the first try.
$global:held = $true
function global:New-Object($TypeName, $ArgumentList) {
    if ($TypeName -ne 'System.IO.Ports.SerialPort' -or $ArgumentList[0] -ne 'COM1') { throw "no $TypeName" }
    [pscustomobject] @{} |
        Add-Member -PassThru ScriptMethod Open { if ($global:held) { $global:held = $false; throw 'Access denied' } } |
        Add-Member -PassThru ScriptMethod WriteLine { Add-Content /run/machine/com1 $args[0] } |
        Add-Member -PassThru ScriptMethod Close {}
}
